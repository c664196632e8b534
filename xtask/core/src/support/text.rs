//! Results as text: for a terminal, a CI log, a job summary or a browser.

/// Makes untrusted text safe to print, by replacing all that a terminal would act on.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

/// A line in bold.
pub fn heading(text: &str) -> String {
    let bold = anstyle::Style::new().bold();
    format!("{bold}{}{bold:#}\n", printable(text))
}

/// One line for each file that was written.
pub fn wrote(paths: &[String]) -> String {
    paths.iter().map(|path| format!("wrote {path}\n")).collect()
}
