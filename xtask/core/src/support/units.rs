//! Sizes, counts and rates as people read them. An MB is 10⁶ bytes.

use std::time::Duration;

pub const MB: f64 = 1e6;

/// Writes a size such as `12.5 MB`.
pub fn size(bytes: u64) -> String {
    match bytes {
        0..1_000 => format!("{bytes} B"),
        1_000..1_000_000 => format!("{:.0} kB", bytes as f64 / 1e3),
        1_000_000..10_000_000_000 => format!("{:.1} MB", bytes as f64 / MB),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}

/// Writes a difference in size, with its sign.
pub fn size_change(bytes: i64) -> String {
    format!("{}{}", if bytes < 0 { "-" } else { "+" }, size(bytes.unsigned_abs()))
}

/// Writes a number with its noun: `1 file`, `2 files`.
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

/// Reads a time such as `90s` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    // humantime reads `M` as months.
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("`M` could be minutes or months: write `m` for minutes");
    }
    humantime::parse_duration(text).map_err(|_| "write a time such as 90s or 30m")
}

/// Cuts text to a number of characters, with `…` in place of the rest.
pub fn shortened(text: &str, characters: usize) -> String {
    format!("{text:.characters$}{}", if text.chars().count() > characters { "…" } else { "" })
}

/// Reads a size such as `500MB` or `2.5GB` as bytes. Only zero needs no unit.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power =
        ["", "k", "m", "g", "t"].iter().position(|known| *known == unit.to_lowercase().trim_end_matches('b'));
    let number = number
        .trim()
        .parse()
        .ok()
        .filter(|number: &f64| *number == 0.0 || (*number > 0.0 && !unit.is_empty()));
    number
        .zip(power)
        .map(|(number, power)| (number * 1e3f64.powi(power as i32)) as u64)
        .ok_or("write a size such as 500MB or 10GB")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_needs_its_unit() {
        let sizes = ["0", "2.5GB", "500 mb", "1k", "7B", "10", "-1GB", "1GiB", "GB"]
            .map(|text| parse_size(text).ok());
        assert_eq!(
            sizes,
            [Some(0), Some(2_500_000_000), Some(500_000_000), Some(1000), Some(7), None, None, None, None]
        );
    }

    #[test]
    fn a_capital_m_is_no_unit_of_time() {
        for text in ["30M", "30 M", "1h30M", "1M30s", "30", "30H"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
        for text in ["30m", "30min", "0h 30m", "1800s"] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(1800)), "{text}");
        }
    }
}
