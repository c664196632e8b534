//! Cold start against size: a table and a plot for the terminal, and the same plot as SVG.

use sandcast_core::project::Series;
use sandcast_core::support::{Table, printable, size};
use sandcast_images::inventory::html::escape;

const PLOT_COLUMNS: usize = 56;

/// The results as a table and a plot for a terminal.
pub fn terminal(results: &[Series]) -> String {
    let known = |value: u64, text: String| if value == 0 { "-".to_owned() } else { text };
    let ms = |value: u64| known(value, format!("{value} ms"));
    let rows = results.iter().map(|series| {
        [
            label(series),
            known(series.size_bytes, size(series.size_bytes)),
            known(series.compressed_bytes, size(series.compressed_bytes)),
            ms(series.median_of(|sample| sample.pull_ms)),
            ms(series.median_of(|sample| sample.start_ms)),
            ms(series.median_of(|sample| sample.first_command_ms)),
            ms(series.p50_ms),
            ms(series.p95_ms),
            ms(series.budget_ms.unwrap_or(0)),
            series.fetched_bytes.map_or("-".into(), size),
            ms(series.task_ms.unwrap_or(0)),
        ]
    });
    let table = Table::new(
        &[
            "image",
            ">size",
            ">compressed",
            ">pull",
            ">start",
            ">first command",
            ">p50",
            ">p95",
            ">budget",
            ">fetched",
            ">first task",
        ],
        rows,
    );

    let longest = longest_ms(results);
    let mut by_size = results.iter().collect::<Vec<_>>();
    by_size.sort_by_key(|series| series.size_bytes);
    let strips = by_size.into_iter().map(|series| {
        let column = |ms: u64| (ms as f64 / longest * (PLOT_COLUMNS - 1) as f64).round() as usize;
        let mark = |at: usize| match series.samples_ms.iter().filter(|ms| column(**ms) == at).count() {
            _ if series.budget_ms.map(column) == Some(at) => '┃',
            0 => ' ',
            1 => '·',
            2..=4 => '•',
            _ => '●',
        };
        let marks: String = (0..PLOT_COLUMNS).map(mark).collect();
        format!("  {:>10} │{marks}  {}\n", known(series.size_bytes, size(series.size_bytes)), label(series))
    });
    let budget = if results.iter().any(|series| series.budget_ms.is_some()) { "   budget: ┃" } else { "" };
    let rule = "─".repeat(PLOT_COLUMNS);
    let end = format!("{longest:.0} ms");
    let key = format!("samples: · one  • a few  ● many{budget}");
    let axis = format!("  {:>10} └{rule}\n  {:>12}{end:>PLOT_COLUMNS$}   {key}\n", "", 0);
    format!("{table}\n{}{axis}", printable(&strips.collect::<String>()))
}

/// The results as a section of the HTML report.
pub fn html(results: &[Series]) -> String {
    if results.is_empty() {
        return String::new();
    }
    let largest = results.iter().map(|series| series.size_bytes).max().unwrap_or(0).max(1) as f64 * 1.25;
    let longest = longest_ms(results);
    let x = |bytes: f64| 60.0 + bytes / largest * 1100.0;
    let y = |ms: f64| 290.0 - ms / longest * 270.0;
    let mut shapes = Vec::new();
    for share in [0.0, 0.25, 0.5, 0.75, 1.0] {
        let across = x(largest * share);
        let down = y(longest * share);
        shapes.push(format!(r#"<path d="M60 {down:.0}H1160" stroke="var(--rule)"/><text x="52" y="{down:.0}" text-anchor="end">{:.1} s</text>"#, longest * share / 1e3));
        shapes.push(format!(
            r#"<text x="{across:.0}" y="310" text-anchor="middle">{}</text>"#,
            size((largest * share) as u64)
        ));
    }
    for series in results {
        let across = x(series.size_bytes as f64);
        shapes.extend(series.samples_ms.iter().map(|ms| {
            format!(
                r##"<circle cx="{across:.0}" cy="{:.1}" r="4" fill="#2b7bba" opacity=".35"/>"##,
                y(*ms as f64)
            )
        }));
        let words = escape(&label(series));
        let down = y(series.p50_ms as f64);
        let (left, Series { p50_ms, p95_ms, .. }) = (across + 10.0, series);
        let words = format!("{words}: p50 {p50_ms} ms, p95 {p95_ms} ms");
        shapes.push(format!(r#"<text x="{left:.0}" y="{down:.0}">{words}</text>"#));
        shapes.extend(series.budget_ms.map(|ms| {
            let down = y(ms as f64);
            format!(r##"<path d="M60 {down:.0}H1160" stroke="#d1493f" stroke-dasharray="6 4"/><text x="66" y="{:.0}">budget: {ms} ms</text>"##, down - 5.0)
        }));
    }
    format!(
        "<h2>Cold start against size</h2>\n<svg id=\"cold-start\" viewBox=\"0 0 1200 320\" role=\"img\" aria-label=\"Cold start against size\">{}</svg>\n",
        shapes.concat()
    )
}

fn label(series: &Series) -> String {
    let format = series.format.map(|format| format!(" as {}", format.name())).unwrap_or_default();
    format!("{}{format}{}", series.image, if series.is_baseline { " (baseline)" } else { "" })
}

fn longest_ms(results: &[Series]) -> f64 {
    let times = results.iter().flat_map(|series| series.samples_ms.iter().chain(&series.budget_ms));
    times.max().map_or(1.0, |ms| (*ms).max(1) as f64 * 1.05)
}
