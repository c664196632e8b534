use proptest::prelude::*;
use sandcast_core::support::json;
use serde_json::{Value, json};

use super::*;
use crate::fuzz::Anything;

/// The manifest of `FROM a:1` and these instructions, without its `from`.
#[track_caller]
fn check(instructions: &str, mut expected: Value) {
    let imported =
        import(&Source::new("Dockerfile", &format!("FROM a:1\n{instructions}")), &Anything).unwrap();
    expected["from"] = "a:1".into();
    assert_eq!(json::value(&imported.manifest), expected);
    assert!(imported.fates.iter().all(|fate| !fate.became.is_empty()), "{:?}", imported.fates);
}

#[test]
fn what_never_runs_is_not_listed() {
    check(
        "RUN true # skip \\\n && npm i -g demo@1.2.3\n",
        json!({ "steps": [{ "run": "true # skip  && npm i -g demo@1.2.3", "after": "env" }] }),
    );
    for conditional in [
        "test -e /a && npm i -g a@1.0.0",
        "npm i -g a@1.0.0 || true",
        "if b; then npm i -g a@1.0.0; fi",
        "! npm i -g a@1.0.0",
    ] {
        check(&format!("RUN {conditional}"), json!({ "steps": [{ "run": conditional, "after": "env" }] }));
    }
}

#[test]
fn an_option_that_no_entry_has_keeps_the_command_whole() {
    let run = "npm i -g --registry https://r.test demo@1.2.3 && pip install -i https://p.test demo==1.2";
    check(&format!("RUN {run}"), json!({ "steps": [{ "run": run, "after": "env" }] }));
}

#[test]
fn a_run_is_cut_around_what_is_lifted() {
    check(
        "ARG V=1.4.0\r\nRUN set -eu; cd /opt; apt-get update && apt-get install -y git \\ \r\n && make $V && pip install 'a[x,y]'==$V && make clean",
        json!({
            "apt": ["git"],
            "recommends": ["git"],
            "pip": ["a[x,y]==1.4.0"],
            "steps": [{ "run": "export V=1.4.0; set -eu; cd /opt; make $V", "after": "apt" }, { "run": "set -eu; cd /opt; make clean" }],
        }),
    );
}

#[test]
fn an_entry_does_not_overtake_a_step_that_it_needs() {
    check(
        "RUN apt-get install --no-install-recommends a\nRUN add-apt-repository b\nRUN apt-get update && apt-get install c",
        json!({
            "apt": ["a"],
            "steps": [
                { "run": "add-apt-repository b", "after": "apt" },
                { "run": "trap 'rm -rf /var/lib/apt/lists/*' EXIT; apt-get update; apt-get install c", "after": "apt" },
            ],
        }),
    );
    check(
        "COPY a.txt /a\nRUN rm -rf /etc/b\nCOPY b.txt /etc/b/\nCOPY c.txt /c",
        json!({
            "files": [{ "source": "a.txt", "path": "/a" }, { "source": "b.txt", "path": "/imported-1" }, { "source": "c.txt", "path": "/c" }],
            "steps": [
                { "run": "rm -rf /etc/b", "after": "files" },
                { "run": "mkdir -p \"$(dirname /etc/b/b.txt)\" && mv /imported-1 /etc/b/b.txt", "after": "files" },
            ],
        }),
    );
}

#[test]
fn an_install_overtakes_the_steps_that_cannot_affect_it() {
    let install = "RUN apt-get install --no-install-recommends jq nodejs";
    for step in ["echo a >> /etc/profile", "curl https://sh.rustup.rs | sh", "pip install -r a.txt"] {
        check(
            &format!("RUN {step}\n{install}"),
            json!({ "apt": ["jq", "nodejs"], "steps": [{ "run": step, "after": "env" }] }),
        );
        let imported = import(
            &Source::new("Dockerfile", &format!("FROM a:1\nRUN npm i -g a@1.0.0\nRUN {step}\n{install}")),
            &Anything,
        )
        .unwrap();
        assert_eq!(imported.manifest.apt, ["jq", "nodejs"], "{step}");
    }
    for (step, declared, reason) in [
        (
            "curl https://deb.nodesource.com/setup_22.x | bash -",
            &["jq"][..],
            "an earlier step adds the source deb.nodesource.com",
        ),
        ("curl https://x.test/setup | bash", &[], "an earlier step runs a script"),
        ("curl https://sh.rustup.rs | sh; ./own.sh", &[], "an earlier step runs a script"),
        ("apt-get purge -y jq", &[], "an earlier step has `purge`"),
    ] {
        let imported = import(
            &Source::new("Dockerfile", &format!("FROM a:1\nRUN npm i -g a@1.0.0\nRUN {step}\n{install}")),
            &Anything,
        )
        .unwrap();
        assert_eq!(imported.manifest.apt, declared, "{step}");
        assert_eq!(imported.fates[3].reason.as_deref(), Some(reason));
        assert!(imported.manifest.steps[1].run.ends_with("nodejs"));
    }
}

#[test]
fn a_private_package_keeps_its_secret() {
    check(
        "RUN --mount=type=secret,id=pip,dst=/etc/pip.conf --mount=type=secret,id=npm,env=NPM_TOKEN pip install own==1.0",
        json!({ "pip": ["own==1.0"], "buildSecrets": [{ "name": "pip", "path": "/etc/pip.conf" }, { "name": "npm", "env": "NPM_TOKEN" }] }),
    );
}

#[test]
fn a_step_keeps_the_value_that_it_saw() {
    check(
        "ENV A=1 PATH=/a:$PATH\nRUN use $A\nENV A=2 PATH=${PATH}:/b",
        json!({ "env": { "A": "2", "PATH": { "prepend": "/a", "append": "/b" } }, "steps": [{ "run": "export A=1; use $A", "after": "env" }] }),
    );
}

#[test]
fn what_only_resembles_an_entry_stays_a_step() {
    for run in [
        "rm /root/.npmrc",
        "chmod 777 /b",
        "ln -s /opt/tool /usr/local/sbin",
        "echo /etc/*.conf > /list",
        "mkdir -p /usr/share/man/man1",
        r#"echo "$(echo "e   f")""#,
        "curl https://x.test/setup | bash && echo 'deb https://x.test a main' | tee /etc/apt/sources.list.d/x.list",
        "curl -o /tmp/t https://x.test/t && install -m 4750 /tmp/t /usr/bin/t",
    ] {
        let expected = json!({ "files": [{ "source": "d", "path": "/b" }], "steps": [{ "run": run, "after": "files" }] });
        check(&format!("COPY d /b\nRUN {run}"), expected);
    }
}

#[test]
fn an_install_keeps_what_steers_it() {
    let step = |run: &str| json!({ "steps": [{ "run": run, "after": "env" }] });
    let install = "pip install own==1.0";
    check(
        &format!("ARG PIP_INDEX_URL=https://p.test\nRUN {install}"),
        step(&format!("export PIP_INDEX_URL=https://p.test; {install}")),
    );
    for run in [
        "export npm_config_registry=https://r.test && npm i -g own@1.0.0",
        "PATH=/venv/bin:$PATH; pip install a==1",
    ] {
        check(&format!("RUN {run}"), step(run));
    }
    check(
        &format!("SHELL [\"conda\", \"run\", \"sh\", \"-c\"]\nRUN {install}"),
        json!({ "steps": [{ "run": install, "after": "env", "shell": ["conda", "run", "sh", "-c"] }] }),
    );
    check(
        &format!(
            "SHELL [\"/bin/bash\", \"-o\", \"pipefail\", \"-c\"]\nARG PIP_NO_CACHE_DIR=1\nRUN {install}"
        ),
        json!({ "pip": ["own==1.0"] }),
    );
}

#[test]
fn a_value_that_only_the_build_knows_is_passed_on_or_is_a_gap() {
    check(
        "ARG TARGETARCH\nARG DIR=/opt/${TARGETARCH}/$USER\nRUN use $DIR",
        json!({ "steps": [{ "run": "export DIR=/opt/$(dpkg --print-architecture)/\"${USER}\"; use $DIR", "after": "env" }] }),
    );
    for instructions in [
        "ARG V=1.2\nARG MINOR=${V/./-}\nRUN use $MINOR",
        "ARG TARGETARCH\nENV A=/$TARGETARCH",
        "COPY --chmod=g+w a.txt /a",
    ] {
        let imported =
            import(&Source::new("Dockerfile", &format!("FROM a:1\n{instructions}")), &Anything).unwrap();
        assert_eq!(imported.verdict.findings.len(), 1, "{instructions}");
    }
}

#[test]
fn nothing_takes_the_place_of_another_entry() {
    check(
        "RUN apt-get install --no-install-recommends c c:i386 && pip install a[x]==1 && pip install a[y]==1",
        json!({ "apt": ["c", "c:i386"], "pip": ["a[x]==1"], "steps": [{ "run": "pip install a[y]==1" }] }),
    );
    check(
        "COPY . /a\nCOPY context /b\nCOPY --chmod=+x worker.js /c",
        json!({ "files": [
            { "source": "context", "path": "/a" },
            { "source": "context-context", "path": "/b" },
            { "source": "context-worker.js", "path": "/c", "mode": "0755" },
        ] }),
    );
}

#[test]
fn a_script_may_install_packages() {
    check(
        "RUN apt-get update && ./deps.sh && rm -rf /var/lib/apt/lists/*\nCOPY a.conf /etc/a.conf",
        json!({
            "files": [{ "source": "a.conf", "path": "/etc/a.conf" }],
            "steps": [{ "run": "trap 'rm -rf /var/lib/apt/lists/*' EXIT; apt-get update; ./deps.sh", "after": "env" }],
        }),
    );
    check(
        "COPY a.sh /a.sh\nRUN /a.sh\nCOPY a.conf /etc/a.conf",
        json!({
            "files": [{ "source": "a.sh", "path": "/a.sh" }, { "source": "a.conf", "path": "/imported-1" }],
            "steps": [
                { "run": "/a.sh", "after": "files" },
                { "run": "mkdir -p \"$(dirname /etc/a.conf)\" && mv /imported-1 /etc/a.conf", "after": "files" },
            ],
        }),
    );
}

#[test]
fn an_install_overtakes_unminimize_and_a_script_that_is_only_written() {
    let declared = |step: &str, version: &str| {
        let start = "FROM a:1\nRUN npm i -g a@1.0.0";
        imported(&format!("{start}\nRUN {step}\nRUN apt-get install jq{version}")).manifest.apt
    };
    for step in ["yes | unminimize", "echo date > /a.sh && touch /b && chmod +x /a.sh /b || true"] {
        assert_eq!(declared(step, ""), ["jq"], "{step}");
    }
    for (step, version) in [("yes | unminimize", "=1.6"), ("echo date > /a.sh; /a.sh", "")] {
        assert!(declared(step, version).is_empty(), "{step}");
    }
}

fn imported(dockerfile: &str) -> Imported {
    import(&Source::new("Dockerfile", dockerfile), &Anything).unwrap()
}

#[test]
fn a_known_source_hides_no_other_change_to_apt() {
    let declared = |more: &str| {
        let step = format!("add-apt-repository -y ppa:git-core/ppa{more}");
        imported(&format!("FROM a:1\nRUN apt-get install a\nRUN {step}\nRUN apt-get install b")).manifest.apt
    };
    assert_eq!(declared(" && echo $(dpkg --print-architecture)"), ["a", "b"]);
    for more in
        ["dpkg --add-architecture i386", "add-apt-repository contrib", "echo x > /etc/apt/apt.conf.d/x"]
    {
        assert_eq!(declared(&format!(" && {more}")), ["a"], "{more}");
    }
}

#[test]
fn a_component_is_taken_for_on_only_in_ubuntus_own_image() {
    let declared = |start: &str| {
        let rest = "RUN apt-get install a && add-apt-repository -y universe && apt-get install b";
        imported(&format!("FROM {start}\n{rest}")).manifest.apt
    };
    assert_eq!(declared("ubuntu:24.04"), ["a", "b"]);
    assert_eq!(declared("own/ubuntu:1"), ["a"]);
    assert_eq!(declared("ubuntu:24.04\nRUN sed -i s/universe// /etc/apt/sources.list"), ["a"]);
}

#[test]
fn a_source_gets_the_codename_that_the_base_fixes() {
    let line = |base: &str, suite: &str| {
        let run = format!(
            "curl https://a.test/key -o /etc/apt/keyrings/a.asc && echo \"deb [arch=$(dpkg --print-architecture)] https://a.test {suite} main\" > /etc/apt/sources.list.d/a.list"
        );
        imported(&format!("FROM {base}\nRUN {run}")).manifest.apt_sources.pop().map(|entry| entry.source)
    };
    let os_release = r#"$(. /etc/os-release && echo "$VERSION_CODENAME")"#;
    assert_eq!(line("ubuntu:22.04", os_release).unwrap(), "deb https://a.test jammy main");
    assert_eq!(line("node:22-bookworm", "$(lsb_release -cs)").unwrap(), "deb https://a.test bookworm main");
    assert_eq!(line("node:22", os_release), None);
    for other in ["$(lsb_release -rs)", "$(dpkg --print-architecture)", "$(. /etc/os-release && echo $ID)"] {
        assert_eq!(line("debian:12", other), None, "{other}");
    }
}

#[test]
fn a_copied_key_and_its_list_are_one_source() {
    let key = "COPY a.gpg /usr/share/keyrings/";
    let list = "COPY a.list /etc/apt/sources.list.d/";
    let manifest = |copies: &str| imported(&format!("FROM a:1\n{copies}\nRUN apt-get install b")).manifest;
    let both = manifest(&format!("{key}\n{list}"));
    let [source] = &both.apt_sources[..] else { panic!("{both:?}") };
    assert_eq!([&source.keyring, &source.source], ["a.gpg", "deb https://a.test stable main"]);
    assert_eq!((both.apt.len(), both.steps.len()), (1, 0));
    // The base may have a source that needs this key, or a key for this list.
    for alone in [key, list] {
        assert!(manifest(alone).apt.is_empty(), "{alone}");
    }
}

#[test]
fn a_setting_in_a_home_waits_for_the_steps_before_it() {
    let dockerfile = "FROM a:1\nCOPY a.txt /opt/\nRUN git config --global a b\nCOPY a.txt /root/.gitconfig";
    assert!(imported(dockerfile).manifest.steps[1].run.contains("mv /imported-1 /root/.gitconfig"));
}

#[test]
fn a_second_install_brings_no_recommended_package() {
    check(
        "RUN apt-get install --no-install-recommends git && apt-get install git jq",
        json!({ "apt": ["git", "jq"], "recommends": ["jq"] }),
    );
}

#[test]
fn each_install_that_stays_a_step_says_why() {
    for (run, reason) in [
        ("git clone https://a.test/a", "no entry clones a repository"),
        ("curl https://a.test/a | bash", "it runs a downloaded script"),
        ("sh -c \"$(curl https://a.test/a)\"", "it runs a downloaded script"),
        ("su me -c 'npm install -g a'", "it does not run as root"),
        ("wget https://a.test/$(uname -m).deb", "only the build knows one of its words"),
        (
            "pyenv install 3.12; .venv/bin/pip install a",
            "no entry has its installer; no entry has its options or its source",
        ),
    ] {
        assert_eq!(imported(&format!("FROM a:1\nRUN {run}")).fates[1].reason.as_deref(), Some(reason));
    }
    assert_eq!(imported("FROM a:1\nRUN make install").fates[1].reason, None);
}

#[test]
fn a_heredoc_runs_in_the_shell_that_it_names() {
    let source = Source::new("Dockerfile", "FROM a:1\nRUN <<E\n#!/usr/bin/env bash\n[[ -d / ]]\nE\nRUN date");
    let steps = import(&source, &Anything).unwrap().manifest.steps;
    assert_eq!(steps[0].shell, ["/usr/bin/env", "bash", "-c"]);
    assert!(steps[1].shell.is_empty());
}

#[test]
fn downloads_become_entries() {
    let sum = "a".repeat(64);
    check(
        &format!(
            "RUN curl -Lo /tmp/t.tgz https://x.test/act_1.tar.gz && echo '{sum} /tmp/t.tgz' | sha256sum -c && tar xzf /tmp/t.tgz -C /usr/bin act && rm /tmp/t.tgz\n\
             RUN install -d /etc/apt/keyrings && curl https://x.test/k | gpg --dearmor -o /etc/apt/keyrings/k.gpg \\\n\
             && echo \"deb [arch=$(dpkg --print-architecture) signed-by=/etc/apt/keyrings/k.gpg] https://x.test s main\" | tee /etc/apt/sources.list.d/x.list"
        ),
        json!({
            "binaries": [{ "name": "act", "url": "https://x.test/act_1.tar.gz", "sha256": sum, "member": "act", "path": "/usr/bin/act" }],
            "aptSources": [{ "name": "x", "keyring": "https://x.test/k", "sha256": "", "source": "deb https://x.test s main" }],
        }),
    );
}

#[test]
fn only_a_stage_that_builds_is_a_gap() {
    let text = "FROM uv:1 AS uv\nFROM go:1 AS build\nRUN make\nFROM a:1 AS base\nENV A=1\nFROM base\nCOPY --from=uv /uv /bin/\nCOPY --from=build /out /out\n";
    let imported = import(&Source::new("Dockerfile", text), &Anything).unwrap();
    let expected = json!({ "from": "a:1", "env": { "A": "1" }, "copies": [{ "image": "uv:1", "source": "/uv", "path": "/bin/" }] });
    assert_eq!(json::value(&imported.manifest), expected);
    assert_eq!(
        imported.verdict.findings.iter().map(|gap| gap.location.as_ref().unwrap().line).collect::<Vec<_>>(),
        [8]
    );
}

const PIECES: &[&str] = &[
    "\nRUN ",
    "\nCOPY ",
    "\nADD ",
    "\nENV ",
    "\nUSER ",
    "\nWORKDIR ",
    "\nFROM ",
    " ",
    " ",
    " && ",
    "; ",
    " | ",
    " || ",
    "(",
    ")",
    "'",
    "\"",
    "$",
    "$(",
    " > ",
    "<<E",
    "\nE\n",
    "#",
    "=",
    "é",
    "/a",
    "a.deb",
    "-",
    " -o ",
    " -m ",
    "https://x.test/a ",
    "curl ",
    "tar ",
    "unzip ",
    "dpkg ",
    "mv ",
    "cd ",
    "chmod +x ",
    "chown ",
    "ln -s ",
    "echo ",
    "sudo ",
    "python ",
    "useradd ",
    "apt install ",
    "pip install ",
];

proptest! {
    #![proptest_config(sandcast_core::seeded!(4000))]

    #[test]
    fn any_text_is_imported_without_a_panic(pieces in prop::collection::vec(prop::sample::select(PIECES), 0..25)) {
        let source = Source::new("Dockerfile", &format!("FROM a:1\nRUN {}", pieces.concat()));
        if let Ok(imported) = import(&source, &Anything) {
            prop_assert_eq!(imported.fates.len(), sandcast_core::dockerfile::parse::parse(&source).unwrap().instructions.len());
        }
    }
}

#[test]
fn tools_of_pipx_uv_and_conda_become_entries() {
    check(
        "RUN pipx install a==1.0 && pipx ensurepath && uv tool install b@2.0 && uv tool install c@latest",
        json!({ "pipx": ["a==1.0", "b==2.0", "c"] }),
    );
    check(
        "RUN conda install -y -n base -c conda-forge go=1.23.4 conda-forge::jq && conda clean -afy",
        json!({ "conda": ["go=1.23.4", "jq"] }),
    );
    for run in [
        "conda install -c other a=1.0.0",
        "mamba install -n work a=1.0.0",
        "pipx inject a b==1",
        "uv tool install a==1 --with b==1",
    ] {
        check(&format!("RUN {run}"), json!({ "steps": [{ "run": run, "after": "env" }] }));
    }
    let by_hand = "FROM a:1\nRUN nvm install 22 && pyenv install 3.12\nRUN curl https://sh.rustup.rs | sh\nRUN curl -O https://go.dev/dl/go1.23.4.linux-amd64.tar.gz";
    let notes = import(&Source::new("Dockerfile", by_hand), &Anything).unwrap().verdict.notes;
    assert_eq!(
        Vec::from_iter(notes.iter().filter_map(|note| note.message.split('`').nth(1))),
        ["nodejs", "python", "rust", "go"]
    );
}
