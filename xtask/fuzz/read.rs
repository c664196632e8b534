#![no_main]

use std::sync::LazyLock;

static READ: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let wanted = std::env::var("READER").unwrap_or_default();
    xtask::fuzz::READERS.iter().find(|(name, _)| *name == wanted).expect("READER names one").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| READ(bytes));
