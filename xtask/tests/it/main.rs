//! The program, tested from outside. Tools that are missing are fetched. A test that still lacks one is skipped,
//! and named at the end; in CI it fails.

mod adopt;
mod audit;
mod build;
mod cold_start;
mod configs;
mod engines;
mod faults;
mod formats;
mod guards;
mod hosted;
mod inspect;
mod journeys;
mod limits;
mod locks;
mod manifests;
mod mirrors;
mod network;
mod one_image;
mod platforms;
mod publish;
mod real_images;
mod records;
mod released;
mod runs;
mod saves;
mod support;
mod tidy;
mod toolchains;
mod transcripts;
mod upkeep;
mod work;
mod workers;

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;

use libtest_mimic::{Arguments, Trial};
use support::needs;

pub struct Test {
    name: &'static str,
    needs: &'static str,
    run: fn(),
}

/// Lists a file's tests, each with the programs that it needs.
#[macro_export]
macro_rules! tests {
    ($($test:ident $needs:literal,)*) => {
        pub const TESTS: &[$crate::Test] =
            &[$($crate::Test { name: concat!(module_path!(), "::", stringify!($test)), needs: $needs, run: $test },)*];
    };
}

fn main() {
    // The slowest first, so that no core is left waiting at the end.
    let all = [
        toolchains::TESTS,
        platforms::TESTS,
        journeys::TESTS,
        mirrors::TESTS,
        locks::TESTS,
        build::TESTS,
        adopt::TESTS,
        publish::TESTS,
        one_image::TESTS,
        saves::TESTS,
        engines::TESTS,
        faults::TESTS,
        workers::TESTS,
        network::TESTS,
        work::TESTS,
        audit::TESTS,
        formats::TESTS,
        runs::TESTS,
        upkeep::TESTS,
        cold_start::TESTS,
        inspect::TESTS,
        records::TESTS,
        configs::TESTS,
        limits::TESTS,
        manifests::TESTS,
        transcripts::TESTS,
        released::TESTS,
        hosted::TESTS,
        guards::TESTS,
        real_images::TESTS,
        tidy::TESTS,
    ];
    let (arguments, mut skipped) = (Arguments::from_args(), BTreeMap::<&str, usize>::new());
    let mut trials = Vec::new();
    for test in all.into_iter().flatten() {
        let name = test.name.trim_start_matches("it::");
        let is_chosen = !arguments.is_filtered_out(&Trial::test(name, || Ok(())));
        let missing = Vec::from_iter(
            test.needs.split_whitespace().filter(|need| is_chosen && !needs::is_available(need)),
        );
        if !missing.is_empty() && std::env::var_os(needs::TOOLS).is_none() {
            start_again_with_tools();
        }
        missing.iter().for_each(|need| *skipped.entry(need).or_default() += 1);
        let kind = if missing.is_empty() { String::new() } else { format!("needs {}", missing.join(", ")) };
        let is_skipped = !missing.is_empty() && std::env::var_os("CI").is_none();
        let trial = Trial::test(name, move || {
            assert!(missing.is_empty(), "missing: {missing:?}");
            (test.run)();
            Ok(())
        });
        trials.push(trial.with_kind(kind).with_ignored_flag(is_skipped));
    }
    let conclusion = libtest_mimic::run(&arguments, trials);
    if skipped.is_empty() && !arguments.list {
        eprintln!("No test was skipped.\n");
    }
    for (need, tests) in skipped {
        eprintln!("Skipped {tests} for want of {need}: {}.", needs::how_to_get(need));
    }
    conclusion.exit();
}

fn start_again_with_tools() -> ! {
    let mut command = std::process::Command::new(support::repository().join(".ci/tools"));
    panic!("cannot run .ci/tools: {}", command.args(std::env::args_os()).exec())
}
