//! When a delta would slow a cold start too much, so that a full image is published.

use sandcast_core::support::size;

const MAX_LAYERS: u64 = 10;
const MAX_WASTE_PERCENT: u64 = 5;
/// However small a layer is, the slowest engine that was measured takes as long over it as over this many bytes.
const LAYER_COST_BYTES: u64 = 8_000_000;
/// For the layers and the waste together. It leaves a margin below a cold start that is 10% worse.
const MAX_COST_PERCENT: u64 = 8;
/// Otherwise a small image could never have a delta.
const FREE_LAYERS: u64 = 3;

/// Why a delta would cost too much, if it would. `full_bytes` is the size of the full image, and `layers` counts those
/// of differences, the new one included.
pub fn refusal(full_bytes: u64, wasted_bytes: u64, layers: u64) -> Option<String> {
    let is_over = |bytes: u64, percent| bytes * 100 > full_bytes * percent;
    let is_slow = layers > FREE_LAYERS && is_over(wasted_bytes + layers * LAYER_COST_BYTES, MAX_COST_PERCENT);
    if is_over(wasted_bytes, MAX_WASTE_PERCENT) {
        Some(format!("{} would be wasted, over {MAX_WASTE_PERCENT}% of the image", size(wasted_bytes)))
    } else {
        if is_slow || layers > MAX_LAYERS {
            Some(format!("{layers} layers of differences would slow a cold start"))
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_larger_image_bears_more_layers() {
        let longest =
            |full, wasted| (1..).take_while(|layers| super::refusal(full, wasted, *layers).is_none()).count();
        assert_eq!([2_000_000, 540_000_000, 4_000_000_000].map(|full| longest(full, 0)), [3, 5, 10]);
        assert_eq!([10_000_000, 28_000_000].map(|wasted| longest(540_000_000, wasted)), [4, 0]);
    }
}
