//! Results as text: for a terminal, a CI log, a job summary or a browser.

pub mod cold_start;
pub mod diagnostics;
pub mod html;
pub mod image;
pub mod records;
mod table;

pub use table::Table;

/// Text from an image or a file, with nothing left in it that a terminal would act on.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

pub fn heading(text: &str) -> String {
    let bold = anstyle::Style::new().bold();
    format!("{bold}{}{bold:#}\n", printable(text))
}

pub fn written(paths: &[String]) -> String {
    paths.iter().map(|path| format!("wrote {path}\n")).collect()
}
