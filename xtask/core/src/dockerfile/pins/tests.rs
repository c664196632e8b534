use proptest::prelude::*;

use super::*;

/// Findings as `line:code`, then notes as `line:(code)`.
fn check(dockerfile: &str, expected: &str) {
    let verdict = pins(&Source::new("Dockerfile", dockerfile), false).unwrap();
    let line = |diagnostic: &Diagnostic| diagnostic.location.as_ref().unwrap().line;
    let findings = verdict.findings.iter().map(|finding| format!("{}:{}", line(finding), finding.code));
    let notes = verdict.notes.iter().map(|note| format!("{}:({})", line(note), note.code));
    assert_eq!(findings.chain(notes).collect::<Vec<_>>().join(" "), expected, "{dockerfile}");
}

fn check_runs(commands: &[&str], expected: &str) {
    for command in commands {
        check(&format!("FROM node:22\nRUN {command}\n"), expected);
    }
}

#[test]
fn dockerfile_syntax() {
    check("FROM node:22\rRUN npm i -g demo\r", "2:floating-npm");
    check("\u{feff}FROM debian AS one\nFROM one\n", "1:floating-base");
    check("FROM node:22\r\nRUN npm i -g \\ \r\n demo@1.2.3 other\r\n", "3:floating-npm");
    check("FROM node:22\nRUN npm i -g \\\n # it's optional\n\n demo\n", "5:floating-npm");
    check("FROM node:22\nRUN true # skip \\\n && npm i -g demo\n", "2:(commented-out)");
    check(
        "FROM node:22\nRUN \\\n <<SH\nnpm i -g demo\nSH\nCOPY <<PY /x.py\nfrom os import sep\nPY",
        "4:floating-npm",
    );
    check(
        "FROM node:22\nRUN cat <<A >a && bash <<-'B'\nnpm i -g text\nA\n\tnpm i -g demo\n\tB\n",
        "5:floating-npm",
    );
    check("FROM node:22\nRUN <<P\n#!/usr/bin/env python3\npip install x\nP\nRUN echo $(( 1 << 4 ))", "");
    check("# escape=`\nfrom node:22\nrun npm i -g `\n demo\n", "4:floating-npm");
    check(
        "FROM node:22\nRUN [\"sh\", \"-c\", \\\n \"echo \\u00e9\\n\\\n npm i -g demo\"]\nONBUILD RUN pip install a",
        "4:floating-npm 5:floating-pip",
    );
}

#[test]
fn syntax_errors_name_their_line() {
    for (text, line) in [("FROM a:1\nRNU x\n", 2), ("FROM a:1\n\nRUN <<END\nx\n", 3)] {
        let failure = pins(&Source::new("Dockerfile", text), false).unwrap_err();
        assert_eq!(failure.findings[0].location.as_ref().unwrap().line, line);
    }
}

#[test]
fn images() {
    check("ARG T=\"latest\"\nARG B\nFROM debian:${T}\nFROM ${B:-debian:12}\n", "3:floating-base");
    check("FROM mirror:5000/base\nFROM mirror:5000/base:1.4\nFROM scratch\n", "1:floating-base");
    check(&format!("FROM debian:latest@sha256:{}\n", "a".repeat(64)), "");
    check("ARG B\nARG R\nFROM $B\nFROM $R/base:1\nFROM $R/base\n", "5:floating-base 3:(unknown-pin)");
    check(
        "FROM a:1 AS Build\nFROM a:1\nCOPY --from=build /a /a\nCOPY --from=0 /a /a\nCOPY \\\n --from=uv /a /a\n",
        "6:floating-base",
    );
    check("FROM a:1\nRUN --mount=type=bind,from=tools:latest,target=/t true\n", "2:floating-base");
    let strict = pins(&Source::new("Dockerfile", "FROM debian:12\n"), true).unwrap();
    assert_eq!(strict.findings[0].code, Code::FloatingBase);
}

#[test]
fn variables() {
    check("FROM a:1\nENV NPM_CONFIG_GLOBAL=true\nRUN npm i demo\n", "3:floating-npm");
    check("ARG V=1.2.3\nFROM a:1\nARG V\nENV P=demo@$V\nRUN npm i -g $P\n", "");
    check("FROM a:1 AS one\nENV V latest\nFROM one\nRUN npm i -g demo@${V}\n", "4:floating-npm");
    check("FROM a:1\nARG V\nRUN npm i -g demo@$V\n", "3:(unknown-pin)");
    check("FROM a:1\nARG V=v1.2.3 ALL=\"a b==1\"\nRUN pip install $ALL c==${V#v}\n", "3:floating-pip");
    check("FROM a:1\nARG V=\"\"\nRUN if [ -n \"$V\" ]; then npm i -g demo@$V; fi\n", "3:(unknown-pin)");
    check_runs(&["V=1.2.3; npm i -g demo@$V", "export V=1.2 && pip install \"a==$V\""], "");
    check_runs(&["for p in a@1.0.0 b; do npm i -g \"$p\"; done"], "2:floating-npm");
    check_runs(
        &[
            "npm i -g demo@$(cat version)",
            "xargs npm i -g < list",
            "for v in 1.0.0 2.0.0; do pip install \"a==$v\"; done",
            "if x; then V=1.0.0; else V=2; fi; npm i -g a@$V",
        ],
        "2:(unknown-pin)",
    );
}

#[test]
fn every_spelling_of_a_floating_npm_install() {
    check_runs(
        &[
            "npm install --global demo",
            "npm -g add demo@^1.2.3",
            "npm i --location=global demo@latest",
            "sudo -E -u app env A=1 /usr/bin/npm i -g demo",
            "su - app -c 'npm i -g demo'",
            "bash -lc \"sh -ec 'npm i -g demo'\"",
            "if ! command -v demo; then npm i -g demo; fi",
            "case $A in x|y) npm i -g demo;; *) ;; esac",
            "f() { npm i -g demo; }; (cd / && f) | tee log",
            "echo \"$(npm i -g demo)\" >log 2>&1",
            "npm_config_global=true npm i demo",
            "npm update -g",
            "pnpm add -g demo",
            "yarn global add demo",
            "bun install -g demo",
            "corepack prepare pnpm@latest --activate",
            "corepack install -g yarn@4",
            "npm i -g github:acme/demo#main",
        ],
        "2:floating-npm",
    );
    check_runs(&["npm i -g @acme/a @acme/b@1.2 @acme/c@1.2.3-rc.1 d.tgz"], "2:floating-npm 2:floating-npm");
}

#[test]
fn every_spelling_of_a_floating_pip_install() {
    check_runs(
        &[
            "pip install 'a==1.*' b==1.4",
            "pip3.11 install 'a[x,y]==1.4.0' b",
            "python3 -I -m pip install -U pip",
            "pip install a>=1",
            "$PYTHON -W ignore -m pip install a",
            "pipx install --python python3 a",
            "uv pip install --system a",
            "uv tool install a@1.0 --with b",
            "pip install -e git+https://example.test/a.git@main#egg=a",
            "conda run -n base pip install a",
        ],
        "2:floating-pip",
    );
}

#[test]
fn no_false_alarms() {
    check_runs(
        &[
            "npm i -g --registry https://r.test demo@1.2.3 && pip install -i https://p.test demo==1.2",
            "npm ci && npm install express && npm i -g . && corepack enable",
            "pip install -r requirements.txt -e . ./dist/a.whl --no-index b",
            "echo 'npm i -g demo' && echo pip install a",
            "uv tool install --from a==1.0 command",
            "apt-get install -y curl wget && curl --version && command -v wget",
            "curl -f http://localhost/health | grep -q ok; curl -so /dev/null https://example.test",
        ],
        "",
    );
}

#[test]
fn downloads() {
    check_runs(
        &[
            "curl -fsSL https://x.test/i.sh | sh",
            "sh -c \"$(wget -qO- https://x.test/i.sh)\"",
            "bash <(curl -s https://x.test/i.sh)",
            "wget https://x.test/a.tgz",
            "curl -o a https://x.test/a && sh a && echo 'S  a' | sha256sum -c",
            "curl -o a https://x.test/a && sha256sum a",
            "curl -o a https://x.test/a && echo \"$(sha256sum a | cut -c-64)\"",
            "curl -o a https://x.test/a && echo 'S  a' | sha256sum -c || true",
            "curl -o a https://x.test/a && curl -o b https://x.test/b && echo 'S  a' | sha256sum -c",
            "curl -o a https://x.test/a && H=$(sha256sum a) && sh a",
            "{ curl https://x.test/a; } > a && sh a",
            "if true; then curl https://x.test/a; fi > a",
            "(curl https://x.test/a; echo exit) | sh",
            "curl https://x.test/key | gpg --dearmor -o /k.gpg",
        ],
        "2:unchecked-download",
    );
    check_runs(
        &[
            "curl -fsSLo /tmp/a https://x.test/a && chmod +x /tmp/a && echo \"S  /tmp/a\" | sha256sum -c - && /tmp/a",
            "wget -q https://x.test/a.tgz?v=1 && echo 'S *a.tgz' > sums && sha512sum --check sums && tar xf a.tgz",
            "t=$(mktemp) && curl \"$URL\" > \"$t\" && test \"$(sha256sum \"$t\" | cut -c-64)\" = S",
            "curl -O https://x.test/a -O https://x.test/a.asc && gpg --verify a.asc a",
            "curl -O https://x.test/a && sha256sum -c /context/list",
            "curl -O https://x.test/a && H=$(sha256sum a | cut -c-64) && [ $H = S ] && sh a",
            "(curl https://x.test/a || wget -O- https://y.test/a) > a && echo 'S  a' | sha256sum -c",
            "until curl -f http://localhost/health; do sleep 1; done > /dev/null",
            "wget -O a https://x.test/a || wget -O a https://y.test/a; mv a /usr/bin; echo 'S /usr/bin/a' | sha256sum -c",
        ],
        "",
    );
    check_runs(&["curl -O https://x.test/a && curl https://x.test/sums | sha256sum -c"], "2:(unknown-pin)");
    check(
        "FROM a:1\nRUN curl -O https://x.test/key\nRUN curl -O https://x.test/a && sha256sum -c /list\n",
        "2:unchecked-download",
    );
    check_runs(
        &["git clone https://x.test/a.git", "git clone https://x.test/a.git && git checkout 20240101"],
        "2:(floating-git)",
    );
    check(
        "FROM a:1\nADD https://x.test/a /a\nADD --checksum=sha256:1 https://x.test/b /b\n",
        "2:unchecked-download",
    );
    check("FROM a:1\nADD https://x.test/a /tmp/\nRUN echo 'S  /tmp/a' | sha256sum -c\n", "");
}

#[test]
fn exemptions() {
    check(
        "FROM a:1\n# sandcast: allow floating-npm: tracks the nightly\nRUN npm i -g a && pip install b\n",
        "3:floating-pip",
    );
    check("FROM a:1\n# sandcast: allow floating-npm\nRUN npm i -g a\n", "2:bad-exemption 3:floating-npm");
    check(
        "FROM a:1\n# sandcast: allow floating-npm: once needed\nRUN true\nRUN npm i -g a\n",
        "4:floating-npm 2:(unused-exemption)",
    );
}

#[test]
fn actions_need_commits() {
    let workflow = format!(
        "steps:\n- uses: a/b@v4\n- uses: 'a/b@{}' # v4\n- uses: ./own\n- run: |\n    uses: text\n",
        "a".repeat(40)
    );
    let lines: Vec<usize> = actions::pins(&Source::new("ci.yml", &workflow))
        .iter()
        .map(|f| f.location.as_ref().unwrap().line)
        .collect();
    assert_eq!(lines, [2]);
}

#[test]
fn deep_nesting_is_a_note() {
    for opener in ["$(", "${a:-", "eval "] {
        check(&format!("FROM a:1\nRUN {}", opener.repeat(5000)), "2:(unknown-pin)");
    }
}

const PIECES: &[&str] = &[
    "\nRUN ",
    "\nFROM ",
    "\nENV ",
    "\nARG ",
    "\nCOPY --from=",
    "\nADD ",
    "--mount=",
    "from=",
    " ",
    " ",
    "\n",
    "\\\n",
    "\\",
    "'",
    "\"",
    "`",
    "$",
    "$(",
    "${",
    "$((",
    "}",
    "{",
    "(",
    ")",
    "<<",
    "<<-",
    "E",
    "\nE\n",
    "<",
    ">",
    "|",
    "&",
    ";",
    ";;",
    "#",
    "=",
    ":-",
    "[",
    "]",
    ",",
    "é",
    "\\u00e9",
    "a",
    "@",
    "-",
    "--",
    "-c",
    "case ",
    " in ",
    "esac",
    "for ",
    "if ",
    "fi",
    "function ",
    "sh -c ",
    "su ",
    "eval ",
    "sudo ",
    "python -m",
    "npm i -g ",
    "pip install ",
    "curl -o ",
    "sha256sum -c ",
    "mv ",
];

proptest! {
    #![proptest_config(crate::seeded!(4000))]

    #[test]
    fn any_text_is_read_without_a_panic(pieces in prop::collection::vec(prop::sample::select(PIECES), 0..30)) {
        let text = format!("FROM a:1\nRUN {}", pieces.concat());
        let diagnostics = match pins(&Source::new("Dockerfile", &text), true) {
            Ok(verdict) => [verdict.findings, verdict.notes].concat(),
            Err(failure) => failure.findings,
        };
        let lines = text.split('\n').count();
        prop_assert!(diagnostics.iter().all(|d| d.location.as_ref().is_some_and(|at| at.line <= lines)));
    }
}

#[test]
fn toolchains_and_programs_that_are_run_once() {
    check_runs(
        &[
            "go install golang.org/x/tools/gopls@latest",
            "go install -v a.test/b@v1.2",
            "cargo install --locked ripgrep",
            "cargo +1.85.0 install a --version ^1.2.3",
            "cargo install --git https://a.test/b --tag v1",
            "rustup default stable",
            "rustup toolchain install nightly -c clippy",
            "rustup install 1.85",
            "mise use -g node@latest",
            "mise use node@22",
            "conda install -y -c conda-forge numpy",
            "micromamba create -n a python=3.12",
            "gem install rails",
            "gem install rails -v '~> 7.1.0'",
        ],
        "2:floating-tool",
    );
    check_runs(&["npx -y cowsay hello", "npx create-vite@latest", "npx --yes -p a@1 b"], "2:floating-npm");
    check_runs(
        &[
            "uvx ruff check .",
            "uvx ruff@latest",
            "uv tool run --from a b",
            "pipx run black .",
            "pipx install black",
            "uv tool install ruff",
        ],
        "2:floating-pip",
    );
    check_runs(
        &[
            "go install a.test/b@v1.2.3",
            "go install ./...",
            "go build a@b",
            "cargo install a@1.2.3",
            "cargo install --version 1.2.3 a",
            "cargo install --path .",
            "cargo install --git https://a.test/b --rev abc1234",
            "rustup default 1.85.0",
            "rustup toolchain install nightly-2025-01-01",
            "rustup component add clippy",
            "mise use -g node@22.11.0",
            "mise install",
            "conda install -c conda-forge a=1.2.3 b==1.2 --file more.txt",
            "conda clean --all",
            "gem install a:1.2.3 ./b.gem",
            "gem install a -v 1.2.3",
            "npx tsc -y",
            "npx -y a@1.2.3 b",
            "uvx ruff@0.8.4 check --with x",
            "pipx run --spec a==1.0 b",
        ],
        "",
    );
    check("FROM a:1\nARG V\nRUN cargo install a@$V\n", "3:(unknown-pin)");
}
