//! A text file as the user wrote it, and places in it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use super::Location;

/// A longer line is reported by number alone: a minified file would be copied into every finding.
const MAX_EXCERPT_BYTES: usize = 1000;

/// The text of a user's file, with LF line ends and no byte order mark. It remembers how the file was saved.
#[derive(Debug)]
pub struct Source {
    /// The path as diagnostics show it.
    pub name: String,
    pub text: String,
    line_starts: Vec<usize>,
    had_mark: bool,
    line_end: &'static str,
    /// The lines, counted from 0, that end otherwise than most.
    odd_lines: BTreeSet<usize>,
}

impl Source {
    /// Drops a byte order mark and turns CRLF or CR into LF, so that no reader meets either.
    pub fn new(name: impl Into<String>, text: &str) -> Arc<Self> {
        let had_mark = text.starts_with('\u{feff}');
        let found = ["\r\n", "\n", "\r"].into_iter().find(|end| text.contains(end)).unwrap_or("\n");
        // A file that has both is saved as most of its lines are.
        let line_end =
            if text.matches(found).count() * 2 < text.matches('\n').count() { "\n" } else { found };
        let is_odd = |line: &str| line.ends_with('\n') && line.ends_with("\r\n") != (line_end == "\r\n");
        let odd_lines = (0..)
            .zip(text.split_inclusive('\n'))
            .filter(|(_, line)| is_odd(line))
            .map(|(index, _)| index)
            .collect();
        let text = text.trim_start_matches('\u{feff}').replace(found, "\n");
        let line_starts = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Arc::new(Self { name: name.into(), text, line_starts, had_mark, line_end, odd_lines })
    }

    /// The same file after an edit.
    pub fn with_text(&self, text: &str) -> Arc<Self> {
        let is_open = !self.text.is_empty() && !self.text.ends_with('\n');
        Self::new(&self.name, &self.saved(text.strip_suffix('\n').filter(|_| is_open).unwrap_or(text)))
    }

    /// The text with the mark and the line ends that the file had.
    pub fn as_saved(&self) -> String {
        self.saved(&self.text)
    }

    /// A line that stays, or that takes the place of another, ends as that did.
    fn saved(&self, text: &str) -> String {
        let [old, new] = [&self.text, text].map(|text| text.split('\n').collect::<Vec<_>>());
        let changes = similar::capture_diff_slices(similar::Algorithm::Patience, &old, &new);
        let places = changes.iter().flat_map(|change| change.old_range().zip(change.new_range()));
        let odd: BTreeSet<usize> =
            places.filter(|(old, _)| self.odd_lines.contains(old)).map(|(_, new)| new).collect();
        let other_end = if self.line_end == "\n" { "\r\n" } else { "\n" };
        let lines = text.split_inclusive('\n').enumerate().map(|(index, line)| {
            line.replace('\n', if odd.contains(&index) { other_end } else { self.line_end })
        });
        self.had_mark.then(|| "\u{feff}".to_owned()).into_iter().chain(lines).collect()
    }

    /// The line that has this offset, counted from 1.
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
        let excerpt =
            if text.len() <= MAX_EXCERPT_BYTES { Some((text.to_owned(), underlined)) } else { None };
        Location { file: self.name.clone(), line, excerpt }
    }
}
