//! Sizes, counts and rates as people read them. An MB is 10⁶ bytes.

pub const MB: f64 = 1e6;

pub fn size(bytes: u64) -> String {
    match bytes {
        0..1_000 => format!("{bytes} B"),
        1_000..1_000_000 => format!("{:.0} kB", bytes as f64 / 1e3),
        _ => format!("{:.1} MB", bytes as f64 / MB),
    }
}

pub fn size_change(bytes: i64) -> String {
    format!("{}{}", if bytes < 0 { "-" } else { "+" }, size(bytes.unsigned_abs()))
}

/// `1 file`, `2 files`.
pub fn count(number: usize, noun: &str) -> String {
    let ending = match noun {
        _ if number == 1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}

/// Bytes a second, from `200Mbit`, `1Gbps` or `25MB/s`. A bare number is Mbit.
pub fn parse_rate(text: &str) -> Result<f64, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.trim_end_matches("/s").trim_end_matches("ps");
    let scale = match unit.chars().next() {
        Some('k' | 'K') => 1e3,
        Some('m' | 'M') | None => 1e6,
        Some('g' | 'G') => 1e9,
        Some(_) => 0.0,
    };
    let bytes_each = match unit.get(1..).unwrap_or_default() {
        "B" => 1.0,
        "" | "b" | "bit" | "Bit" => 0.125,
        _ => 0.0,
    };
    let rate = number.trim().parse::<f64>().ok().map(|number| number * scale * bytes_each);
    rate.filter(|rate| *rate >= 1e3).ok_or("write a rate of at least 8kbit, such as 200Mbit or 25MB")
}

/// With `…` in place of what is past the limit.
pub fn shortened(text: &str, characters: usize) -> String {
    format!("{text:.characters$}{}", if text.chars().count() > characters { "…" } else { "" })
}
