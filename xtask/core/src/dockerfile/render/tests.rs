use proptest::prelude::*;
use serde_json::{Value, json};

use super::dockerfile;
use crate::dockerfile::parse::scope::Scope;
use crate::dockerfile::parse::{self, calls};
use crate::dockerfile::pins;
use crate::manifest::load::fixture;
use crate::support::Source;

const AWKWARD: &[&str] = &[
    "a",
    "b c",
    "'",
    "\"",
    "$HOME",
    "${X}",
    "$(id)",
    "`id`",
    "\\",
    "#",
    "<<E",
    ";",
    "&&",
    "é",
    "*",
    "[",
    "%s",
    "-",
    "npm i -g x",
];

fn text() -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(AWKWARD), 1..5).prop_map(|pieces| pieces.concat())
}

prop_compose! {
    fn manifest()(
        words in prop::collection::vec(text(), 8),
        lines in prop::collection::vec(text(), 0..4),
        ending in prop::sample::select(&["", ".tar.gz", ".zip", ".deb", ".tar.xz"][..]),
        tail in prop::sample::select(&["sandbox", "resident"][..]),
        kept in prop::collection::vec(any::<bool>(), 17),
    ) -> Value {
        let sum = "a".repeat(64);
        let url = format!("https://example.test/{}/tool{ending}", words[0].replace(['#', '\\'], ""));
        let mut manifest = json!({
            "platform": "linux/amd64",
            "tail": { "name": tail, "gitName": words[1] },
            "env": { "TEXT": words[2], "PATH": { "prepend": words[3], "append": words[4] } },
            "remove": [format!("/gone/{}", words[5])],
            "aptSources": [{ "name": "extra", "keyring": url, "sha256": sum, "source": "deb [arch=amd64] https://example.test stable main" }],
            "apt": ["git", "demo=2:1.4~rc1-3+b1"],
            "users": [{ "name": "agent", "uid": 1000, "home": format!("/home/{}", words[6]) }],
            "copies": [{ "image": "node:24.1.0-slim", "source": format!("/{}", words[7]), "path": "/copied" }],
            "binaries": [
                { "name": "one", "url": url, "sha256": sum },
                { "name": "two", "url": { "amd64": url, "arm64": url }, "sha256": { "amd64": sum, "arm64": sum } },
            ],
            "files": [
                { "path": format!("/text/{}", words[0]), "text": lines.join("\n"), "owner": "agent" },
                { "path": "/link", "link": words[1] },
                { "path": format!("/folder/{}", words[2]), "source": "some.d", "mode": "0640" },
            ],
            "npm": ["@acme/a@1.2.3", { "package": "b@1.0.0-rc.1", "scripts": true }],
            "pip": ["a[x,y]==1.4.0"],
            "pipx": ["b[x]==2.0"],
            "conda": ["openjdk=21.0.5", "jq==1.7"],
            "certificates": ["ca.pem"],
            "config": { "user": "agent", "workdir": format!("/{}", words[3]), "cmd": lines, "labels": { "note": words[4] } },
        });
        let mut kept = kept.into_iter();
        manifest.as_object_mut().unwrap().retain(|_, _| kept.next().unwrap());
        manifest["from"] = "debian:12".into();
        manifest
    }
}

proptest! {
    #![proptest_config(crate::seeded!(300))]

    #[test]
    fn a_valid_manifest_renders_parses_back_and_passes_pins(manifest in manifest()) {
        let certificate = "-----BEGIN CERTIFICATE-----\nMIEA\n-----END CERTIFICATE-----";
        let class = fixture::class(&[("demo.json", &manifest.to_string()), ("ca.pem", certificate)]).unwrap();
        let rendered = dockerfile(&class, class.base());
        let source = Source::new("Dockerfile", &rendered.text());
        let verdict = pins::pins(&source, false).unwrap();
        prop_assert_eq!((verdict.findings, verdict.notes), (vec![], vec![]));

        let parsed = parse::parse(&source).unwrap();
        prop_assert_eq!(parsed.instructions.len(), rendered.instructions.len());
let mut scope = Scope::new('\\');
let mut words = Vec::new();
        for instruction in &parsed.instructions {
            match instruction.keyword {
                "RUN" => words.extend(calls::of_run(instruction, &scope.variables).list.into_iter().flat_map(|call| call.command.words)),
                "ENV" | "LABEL" => words.extend(scope.pairs(instruction).into_iter().filter_map(|(_, value)| value)),
                _ => words.push(scope.expand(&instruction.arguments)),
            }
            scope.apply(instruction);
        }
        for pointer in ["/env/TEXT", "/remove/0", "/users/0/home", "/files/1/link", "/pip/0", "/apt/1", "/config/workdir", "/config/labels/note"] {
            let Some(wanted) = manifest.pointer(pointer).and_then(Value::as_str) else { continue };
            prop_assert!(words.iter().any(|word| word.text == wanted && !word.is_partial), "{wanted:?} is not a word of\n{}", source.text);
        }
    }
}
