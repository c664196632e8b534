//! `floating-tool`: toolchains and programs that Go, Cargo, rustup, mise, conda or gem install with no exact version.

use super::{Certainty, Observation};
use crate::dockerfile::parse::Word;
use crate::dockerfile::parse::arguments::{Arguments, is_among};
use crate::dockerfile::parse::calls::Call;
use crate::manifest::kinds::conda;
use crate::manifest::requirement::{has_three_numbers, is_exact_semver, is_revision};
use crate::support::Code;

/// Options that take a value, in any of these programs that has them.
const VALUED: &str = "--version --vers --git --rev --tag --branch --path --root --registry --index --features -F --bin --jobs -j \
    --target --target-dir --profile --component -c --channel -n --name -p --prefix --file --root-prefix -r --solver \
    --install-dir -i --bindir --source -s --platform";

pub fn observe(call: &Call) -> Vec<Observation> {
    let program = call.program();
    let words = call.arguments();
    let valued = match program {
        "go" => return observe_all(go_packages(words), is_go_pinned, "write `MODULE@vX.Y.Z`"),
        "gem" => format!("{VALUED} -v"),
        "rustup" => format!("{VALUED} -t"),
        "conda" | "mamba" | "micromamba" => format!("{VALUED} -f"),
        _ => VALUED.to_owned(),
    };
    let mut arguments = Arguments::parse(words, &valued);
    arguments.operands.retain(|word| !word.text.starts_with('+'));
    let after = |verbs: usize| arguments.operands.iter().skip(verbs).collect();
    let has_exact = |options: &str| {
        arguments.value(options).is_some_and(|word| {
            word.is_partial || has_three_numbers(word.text.trim_start_matches(['=', ' ']))
        })
    };
    let ends_exact = |separator: char| {
        move |text: &str| {
            text.rsplit_once(separator)
                .is_some_and(|(_, version)| has_three_numbers(version.trim_start_matches('=')))
        }
    };
    match (program, arguments.operand(0), arguments.operand(1)) {
        ("cargo", "install" | "binstall", _)
            if arguments.has("--path --rev") || has_exact("--version --vers") =>
        {
            Vec::new()
        }
        ("cargo", "install" | "binstall", _) if arguments.has("--git") => {
            observe_all(arguments.values("--git").collect(), |_| false, "name a commit with `--rev`")
        }
        ("cargo", "install" | "binstall", _) => {
            observe_all(after(1), ends_exact('@'), "write `CRATE@X.Y.Z`, and add `--locked`")
        }
        ("rustup", "toolchain", "install" | "add") => {
            observe_all(after(2), is_rust_pinned, "name a release, as in `1.85.0`")
        }
        ("rustup", "install" | "default" | "update", _) => {
            observe_all(after(1), is_rust_pinned, "name a release, as in `1.85.0`")
        }
        ("mise", "use" | "install", _) => observe_all(after(1), ends_exact('@'), "write `TOOL@X.Y.Z`"),
        ("conda" | "mamba" | "micromamba", "install" | "create", _) => {
            observe_all(after(1), is_conda_pinned, "write `NAME=X.Y.Z`")
        }
        ("gem", "install", _) if !has_exact("-v --version") && !arguments.has("--local -l") => observe_all(
            after(1),
            |text| text.ends_with(".gem") || ends_exact(':')(text),
            "write `NAME:X.Y.Z`",
        ),
        _ => Vec::new(),
    }
}

fn observe_all(specs: Vec<&Word>, is_pinned: impl Fn(&str) -> bool, hint: &str) -> Vec<Observation> {
    let observe = |spec: &Word| {
        if spec.is_partial {
            Observation::unknown(Code::FloatingTool, spec)
        } else {
            Observation::new(
                Code::FloatingTool,
                Certainty::Finding,
                spec.span(),
                format!("`{}` has no exact version", spec.text),
                hint,
            )
        }
    };
    specs
        .into_iter()
        .filter(|spec| !spec.text.is_empty() && (spec.is_partial || !is_pinned(&spec.text)))
        .map(observe)
        .collect()
}

/// The packages that a call of `go` fetches. A package with no `@` is of the module at hand, whose `go.sum` pins it.
fn go_packages(words: &[Word]) -> Vec<&Word> {
    let fetches = words.first().is_some_and(|verb| is_among(&verb.text, "install run get"));
    words
        .iter()
        .filter(|word| fetches && !word.text.starts_with('-') && word.text.contains('@'))
        .take(if words.first().is_some_and(|verb| verb.text == "run") { 1 } else { usize::MAX })
        .collect()
}

fn is_go_pinned(package: &str) -> bool {
    package
        .rsplit('@')
        .next()
        .is_some_and(|version| is_revision(version) || version.strip_prefix('v').is_some_and(is_exact_semver))
}

/// A release, or a channel with a date. Either may end in a target.
fn is_rust_pinned(toolchain: &str) -> bool {
    let mut parts = toolchain.split('-');
    parts.next().is_some_and(has_three_numbers)
        || parts.next().is_some_and(|year| year.parse::<u16>().is_ok())
}

/// Whether a requirement is exact, or names a package's file, which is one build.
fn is_conda_pinned(spec: &str) -> bool {
    conda::is_exact(spec) || spec.ends_with(".conda") || spec.ends_with(".tar.bz2")
}
