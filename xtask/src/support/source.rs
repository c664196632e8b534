//! A text file as the user wrote it, and places in it.

use std::{ops::Range, sync::Arc};

use super::Location;

/// A longer line is reported by number alone: a minified file would be copied into every finding.
const MAX_EXCERPT_BYTES: usize = 1000;

#[derive(Debug)]
pub struct Source {
    /// The path as diagnostics show it.
    pub name: String,
    pub text: String,
    line_starts: Vec<usize>,
    had_mark: bool,
    line_end: &'static str,
}

impl Source {
    /// Drops a byte order mark and turns CRLF or CR into LF, so that no reader meets either.
    pub fn new(name: impl Into<String>, text: &str) -> Arc<Self> {
        let had_mark = text.starts_with('\u{feff}');
        let found = ["\r\n", "\n", "\r"].into_iter().find(|end| text.contains(end)).unwrap_or("\n");
        // A file that has both is saved as most of its lines are.
        let line_end =
            if text.matches(found).count() * 2 < text.matches('\n').count() { "\n" } else { found };
        let text = text.trim_start_matches('\u{feff}').replace(found, "\n");
        let line_starts = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Arc::new(Self { name: name.into(), text, line_starts, had_mark, line_end })
    }

    /// The same file after an edit.
    pub fn with_text(&self, text: &str) -> Arc<Self> {
        Self::new(&self.name, &self.saved(text))
    }

    /// The text with the mark and the line ends that the file had.
    pub fn as_saved(&self) -> String {
        self.saved(&self.text)
    }

    fn saved(&self, text: &str) -> String {
        format!("{}{}", if self.had_mark { "\u{feff}" } else { "" }, text.replace('\n', self.line_end))
    }

    pub fn line_of(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    /// The line on which `range` starts, with as much of the range as lies on it underlined.
    pub fn locate(&self, range: Range<usize>) -> Location {
        let line = self.line_of(range.start);
        let start = self.line_starts[line - 1];
        let end = self.line_starts.get(line).map_or(self.text.len(), |next| next - 1);
        let text = &self.text[start..end];
        let underlined = text.floor_char_boundary(range.start - start)
            ..text.ceil_char_boundary(range.end.max(range.start) - start);
        let excerpt = (text.len() <= MAX_EXCERPT_BYTES).then(|| (text.to_owned(), underlined));
        Location { file: self.name.clone(), line, excerpt }
    }
}
