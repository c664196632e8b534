//! The program, tested from outside. Tools that are missing are fetched. A test that still lacks one is skipped,
//! and named at the end; in CI it fails.

mod adopt;
mod agents;
mod audit;
mod backends;
mod branches;
mod build;
mod cluster;
mod cold_start;
mod configs;
mod crates;
mod diffs;
mod engines;
mod families;
mod faults;
mod formats;
mod guards;
mod guest;
mod harnesses;
mod hosted;
mod inspect;
mod journeys;
mod lifecycle;
mod limits;
mod locks;
mod manifests;
mod mirrors;
mod network;
mod one_image;
mod outdated;
mod platforms;
mod postgres;
mod private;
mod protocols;
mod publish;
mod real_images;
mod records;
mod released;
mod reuse;
mod runs;
mod sandboxes;
mod saves;
mod serving;
mod serving_guards;
mod setups;
mod support;
mod syncs;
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

/// `cargo quick` sets this, for only the tests that need no engine and no other tool.
const QUICK: &str = "SANDCAST_TEST_QUICK";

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
        if support::cluster::is_around() { cluster::beside::TESTS } else { cluster::TESTS },
        toolchains::TESTS,
        platforms::TESTS,
        lifecycle::TESTS,
        journeys::TESTS,
        agents::TESTS,
        harnesses::TESTS,
        mirrors::TESTS,
        private::TESTS,
        families::TESTS,
        outdated::TESTS,
        diffs::TESTS,
        locks::TESTS,
        build::TESTS,
        formats::TESTS,
        adopt::TESTS,
        audit::TESTS,
        guards::TESTS,
        real_images::TESTS,
        hosted::TESTS,
        publish::TESTS,
        cold_start::TESTS,
        one_image::TESTS,
        postgres::TESTS,
        saves::TESTS,
        serving::TESTS,
        serving_guards::TESTS,
        setups::TESTS,
        sandboxes::TESTS,
        syncs::TESTS,
        engines::TESTS,
        faults::TESTS,
        workers::TESTS,
        network::TESTS,
        work::TESTS,
        branches::TESTS,
        protocols::TESTS,
        guest::TESTS,
        backends::TESTS,
        reuse::TESTS,
        runs::TESTS,
        upkeep::TESTS,
        inspect::TESTS,
        records::TESTS,
        configs::TESTS,
        limits::TESTS,
        manifests::TESTS,
        transcripts::TESTS,
        released::TESTS,
        crates::TESTS,
        tidy::TESTS,
    ];
    let mut arguments = Arguments::from_args();
    // Many tests wait for a time limit or a daemon, so one more than there are cores keeps those busy.
    arguments.test_threads.get_or_insert(sandcast_core::host::parallel::cores() + 1);
    let mut skipped = BTreeMap::<&str, usize>::new();
    let mut trials = Vec::new();
    for test in all.into_iter().flatten() {
        let name = test.name.trim_start_matches("it::");
        let is_left_out =
            std::env::var(support::ONLY).is_ok_and(|names| !names.split(' ').any(|one| one == name));
        if is_left_out || (std::env::var_os(QUICK).is_some() && !test.needs.is_empty()) {
            continue;
        }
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
