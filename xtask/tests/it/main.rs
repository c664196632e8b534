//! The program, tested from outside. A test whose tools are missing shows as ignored; in CI it fails.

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
mod publish;
mod real_images;
mod records;
mod released;
mod runs;
mod saves;
mod support;
mod tidy;
mod transcripts;
mod work;
mod workers;

use libtest_mimic::{Arguments, Trial};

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
        mirrors::TESTS,
        locks::TESTS,
        journeys::TESTS,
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
    let trials = all.into_iter().flatten().map(|test| {
        let missing: Vec<&str> =
            test.needs.split_whitespace().filter(|need| !support::is_available(need)).collect();
        let kind = if missing.is_empty() { String::new() } else { format!("needs {}", missing.join(", ")) };
        let is_skipped = !missing.is_empty() && std::env::var_os("CI").is_none();
        let trial = Trial::test(test.name.trim_start_matches("it::"), move || {
            assert!(missing.is_empty(), "missing: {missing:?}");
            (test.run)();
            Ok(())
        });
        trial.with_kind(kind).with_ignored_flag(is_skipped)
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}
