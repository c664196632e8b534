//! Results as text: for a terminal, a CI log, a job summary or a browser.

/// Text from an image or a file, with nothing left in it that a terminal would act on.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

pub fn heading(text: &str) -> String {
    let bold = anstyle::Style::new().bold();
    format!("{bold}{}{bold:#}\n", printable(text))
}

pub fn wrote(paths: &[String]) -> String {
    paths.iter().map(|path| format!("wrote {path}\n")).collect()
}
