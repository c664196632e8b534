//! What a diff shows besides packages.

use serde_json::json;

use crate::support::images::debian;
use crate::support::{World, find, items};

crate::tests! {
    a_change_that_moves_no_package_is_shown_by_its_risk "docker apt-get",
}

fn a_change_that_moves_no_package_is_shown_by_its_risk() {
    let mut manifest =
        json!({ "from": debian(), "users": [{ "name": "agent" }], "config": { "user": "agent" } });
    let world = World::with_class(&manifest);
    world.write("../before.json", world.run("check-image --json").exits(0).stdout);
    manifest["env"] = json!({ "NODE_TLS_REJECT_UNAUTHORIZED": "0" });
    manifest["config"] = json!({ "labels": { "a": "b" } });
    let notes = "mkdir /notes && for n in $(seq 30); do echo > /notes/$n; done";
    manifest["steps"] = json!([{ "run": format!("chmod u+s /usr/bin/find; echo >> /usr/bin/ls; chmod 700 /usr/bin/sed; usermod -aG sudo agent; {notes}") }]);
    world.render("demo", &manifest);

    let checked =
        world.run("check-image --against ../before.json").exits(0).prints("0 changed").prints("more");
    assert!(checked.stdout.find("setuid").unwrap() < checked.stdout.find("labels.a").unwrap());
    assert!(world.read("../summary.md").contains("/usr/bin/find"));

    let diff = world.run("diff ../before.json demo --json").exits(0).json();
    let setting = |key: &str| find(&diff["settings"], "key", key).clone();
    assert_eq!(setting("user"), json!({ "key": "user", "before": "agent", "after": "root", "risk": "high" }));
    assert_eq!(
        [&setting("env.NODE_TLS_REJECT_UNAUTHORIZED")["risk"], &setting("groups.sudo")["risk"]],
        ["high", "high"]
    );
    let risky = Vec::from_iter(
        items(&diff["files"]).iter().filter(|file| file["risk"] == "high").map(|file| file.to_string()),
    );
    let [find_, ls, sed] = &risky[..] else { panic!("{risky:?}") };
    assert!(
        find_.contains("4755 0:0, setuid")
            && ls.contains("differs from apt coreutils")
            && sed.contains("apt sed"),
        "{risky:?}"
    );
    assert_eq!(items(&diff["files"]).len(), 33);

    assert_eq!(world.run("diff demo demo --json").exits(0).json()["files"], json!([]));
    world.write("../plain.json", world.run("inspect demo --json").exits(0).stdout);
    world.run("diff ../plain.json demo").exits(0).prints("settings and files were not compared");
}
