//! Input past each stated limit. Every call has a cap on its memory and on its processor time.

use serde_json::{Value, json};

use crate::support::images::{Layout, gzip, tar};
use crate::support::{Run, SANDCAST, World};

crate::tests! {
    documents_have_limits "prlimit",
    dockerfiles_have_limits "prlimit",
    images_have_limits "prlimit",
}

#[track_caller]
fn refused(world: &World, arguments: &str, words: &str) {
    let capped = world.command("prlimit", &format!("--data=400000000 --cpu=60 {SANDCAST} {arguments}"));
    Run::of(&capped).exits(2).tells(words).tells("hint");
}

fn documents_have_limits() {
    let world = World::new();
    for (ending, content, words) in [
        ("json", "[".repeat(100_000), "not valid JSON"),
        ("json", "[".repeat(40) + &"]".repeat(40), "32 levels"),
        ("toml", format!("a = {}", "[".repeat(100_000)), "not valid TOML"),
        ("json", format!(r#"{{ "apt": [{}] }}"#, "0,".repeat(900_000)), "50000 keys and values"),
        (
            "json",
            json!({ "from": "debian:12", "steps": [{ "run": "a".repeat(40_000) }] }).to_string(),
            "30000 bytes",
        ),
    ] {
        world.sh("rm -rf manifests");
        world.write(&format!("manifests/demo.{ending}"), content);
        refused(&world, "render", words);
    }

    // Each group includes the next twice: 2³⁰ files in all.
    world.write("manifests/demo.json", r#"{ "from": "debian:12", "include": ["groups/0.json"] }"#);
    for level in 0..30 {
        let next = format!("{}.json", level + 1);
        world
            .write(&format!("manifests/groups/{level}.json"), json!({ "include": [next, next] }).to_string());
    }
    world.write("manifests/groups/30.json", "{}");
    refused(&world, "render", "256 files");

    world.sh("ln -sf /dev/zero manifests/demo.json && truncate -s 10G endless.json");
    for arguments in [
        "render",
        "plan --profile endless.json",
        "records add endless.json",
        "diff endless.json endless.json",
    ] {
        refused(&world, arguments, "larger than the limit");
    }
}

fn dockerfiles_have_limits() {
    let world = World::new();
    for (instructions, words) in [
        ("ENV A='eval $A; eval $A'\nRUN eval $A".to_owned(), "expand to more than"),
        (format!("ENV A={}\nRUN {}", "a".repeat(4000), "$A".repeat(100_000)), "expand to more than"),
        (format!("RUN {}", "eval sudo ".repeat(25_000)), "expand to more than"),
        (format!("RUN {}", "a;".repeat(900_000)), "longer than"),
        (format!("RUN <<END\n{}END", "a\n".repeat(900_000)), "longer than"),
        ("RUN true\n".repeat(300_000), "larger than the limit"),
    ] {
        world.write("Dockerfile", format!("FROM debian:12\n{instructions}\n"));
        refused(&world, "pins", words);
        refused(&world, "import Dockerfile --class demo", "[limit]");
    }
    let repeated = |command: fn(usize) -> String| (0..4000).map(command).collect::<String>();
    for (instructions, words) in [
        (format!("RUN {}", repeated(|n| format!("cd /{n} && mkdir a && use; "))), "1000 entries"),
        (format!("RUN apt-get install {}", repeated(|n| format!("a{n} "))), "1000 entries"),
        (
            repeated(|n| format!("ENV A{n}=1\n")) + &repeated(|n| format!("RUN use {n}\n")),
            "expand to more than",
        ),
    ] {
        world.write("Dockerfile", format!("FROM debian:12\n{instructions}\n"));
        refused(&world, "import Dockerfile --class demo", words);
    }
    assert_eq!(world.sh("ls"), "Dockerfile");
}

fn images_have_limits() {
    let world = World::new();
    let announcing = |kind, size| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        vec![[header.as_bytes(), &[b'a'; 2_000_000][..]].concat()]
    };
    for (layers, words) in [
        (vec![tar(&[]); 1001], "the limit is 1000"),
        (announcing(tar::EntryType::Regular, 65_000_000_000), "more than 64000000000 bytes"),
        (announcing(tar::EntryType::GNULongName, 8_000_000_000), "a tar header is over"),
    ] {
        let layout = Layout(&world, "image");
        layout.finish(layout.image("amd64", &layers, Value::Null, gzip));
        refused(&world, "inspect oci:image", words);
    }
}
