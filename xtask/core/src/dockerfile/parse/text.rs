//! Text in which every character knows its offset in the file that it came from.

use std::fmt;
use std::ops::Range;

/// Text in which each character remembers its offset in the file.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Text(pub Vec<(char, u32)>);

impl Text {
    /// Takes `text` as it stands in the file, starting at `offset`.
    pub fn at(text: &str, offset: usize) -> Self {
        Self(text.char_indices().map(|(index, c)| (c, (offset + index) as u32)).collect())
    }

    /// Adds text that stands in for whatever is written at `offset`.
    pub fn push_str(&mut self, text: &str, offset: u32) {
        self.0.extend(text.chars().map(|c| (c, offset)));
    }

    /// The characters in this range.
    pub fn slice(&self, range: Range<usize>) -> Self {
        Self(self.0[range].to_vec())
    }

    /// The text without its first `count` characters.
    pub fn skip(&self, count: usize) -> Self {
        self.slice(count.min(self.0.len())..self.0.len())
    }

    pub fn trim(&self) -> Self {
        let start = self.0.iter().position(|(c, _)| !c.is_whitespace()).unwrap_or(0);
        let end = self.0.iter().rposition(|(c, _)| !c.is_whitespace()).map_or(0, |last| last + 1);
        self.slice(start..end)
    }

    /// The bytes of the file from the first character to the last.
    pub fn span(&self) -> Range<usize> {
        match (self.0.first(), self.0.last()) {
            (Some((_, first)), Some((c, last))) => *first as usize..*last as usize + c.len_utf8(),
            _ => 0..0,
        }
    }

    /// Where the words are, split at white space outside quotes. The quotes stay.
    pub fn word_ranges(&self) -> Vec<Range<usize>> {
        let mut ranges = Vec::new();
        let mut start = None;
        let mut quote = None;
        let mut escaped = false;
        for (index, &(c, _)) in self.0.iter().enumerate() {
            if c.is_whitespace() && quote.is_none() && !escaped {
                ranges.extend(start.take().map(|start| start..index));
                continue;
            }
            start.get_or_insert(index);
            match c {
                _ if escaped => escaped = false,
                '\\' if quote != Some('\'') => escaped = true,
                '"' | '\'' if quote.is_none() => quote = Some(c),
                _ if quote == Some(c) => quote = None,
                _ => {}
            }
        }
        ranges.extend(start.map(|start| start..self.0.len()));
        ranges
    }

    /// The strings of a JSON array of strings, if that is what the text is.
    pub fn json_strings(&self) -> Option<Vec<Text>> {
        self.0.first().filter(|(c, _)| *c == '[')?;
        let strings: Vec<String> = serde_json::from_str(&self.to_string()).ok()?;
        // serde has decoded them; walk the raw text beside it to find where each character stood.
        let mut raw = self.0.iter();
        let located = strings.iter().map(|string| {
            raw.find(|(c, _)| *c == '"');
            let characters = string.chars().filter_map(|decoded| {
                let &(written, offset) = raw.next()?;
                if written == '\\' && raw.next()?.0 == 'u' {
                    raw.nth(if decoded.len_utf16() == 2 { 9 } else { 3 });
                }
                Some((decoded, offset))
            });
            let text = Text(characters.collect());
            raw.next();
            text
        });
        Some(located.collect())
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|(c, _)| c).collect::<String>())
    }
}
