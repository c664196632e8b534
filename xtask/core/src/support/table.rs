//! Columns that line up, in a terminal or in Markdown.

use std::fmt;

use super::printable;

/// Rows of text, to be printed in columns or as Markdown.
pub struct Table {
    /// A heading that starts with `>` makes its column flush right.
    headings: &'static [&'static str],
    rows: Vec<Vec<String>>,
}

impl Table {
    /// Makes a table whose cells are safe to print.
    pub fn new<const N: usize>(
        headings: &'static [&'static str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Self {
        let clean = |cell: &String| printable(cell).replace(['\n', '\t'], " ");
        Self { headings, rows: rows.into_iter().map(|row| row.iter().map(clean).collect()).collect() }
    }

    /// The table in Markdown.
    pub fn markdown(&self) -> String {
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let rule = self
            .headings
            .iter()
            .map(|heading| if heading.starts_with('>') { "---:" } else { "---" }.to_owned());
        let rows = self.rows.iter().map(|row| row.iter().map(|cell| markdown_text(cell)).collect());
        [self.titles(), rule.collect()].into_iter().chain(rows).map(line).collect()
    }

    fn titles(&self) -> Vec<String> {
        self.headings.iter().map(|heading| heading.trim_start_matches('>').to_owned()).collect()
    }
}

/// Escapes text so that Markdown shows it as it is.
pub fn markdown_text(text: &str) -> String {
    text.chars().flat_map(|c| "\\`*_[]<>|~&!#".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

/// Prints nothing for a table with no rows, and leaves out a column with nothing in it.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rows.is_empty() {
            return Ok(());
        }
        let titles = self.titles();
        let lines = || std::iter::once(&titles).chain(&self.rows);
        let is_used = |column: usize| self.rows.iter().any(|row| !row[column].is_empty());
        let widest =
            |column: usize| lines().map(|row| row[column].chars().count()).max().unwrap_or(0).min(100);
        let widths: Vec<usize> =
            (0..titles.len()).map(|column| if is_used(column) { widest(column) } else { 0 }).collect();
        for (index, row) in lines().enumerate() {
            let cells = row.iter().zip(&widths).zip(self.headings).filter(|((_, width), _)| **width > 0).map(
                |((cell, width), heading)| {
                    if heading.starts_with('>') {
                        format!("{cell:>width$}")
                    } else {
                        format!("{cell:<width$}")
                    }
                },
            );
            let style = if index == 0 { anstyle::Style::new().dimmed() } else { anstyle::Style::new() };
            writeln!(f, "  {style}{}{style:#}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}
