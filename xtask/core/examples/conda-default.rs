//! Prints conda's default channel address. `cargo xtask check-image` runs this when a class needs that address, so that
//! the fifty crates behind it are compiled only then.

fn main() {
    println!(
        "{}",
        rattler_conda_types::ChannelConfig::default_with_root_dir(Default::default()).channel_alias
    );
}
