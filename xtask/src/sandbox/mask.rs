//! Masking values in a stream, however it is cut and however the values overlap.

use std::io::{self, Write};
use std::ops::Range;

use memchr::memmem;

use super::Secret;

/// A filter that replaces each stretch of a stream that is covered by one of its values.
#[derive(Clone)]
pub struct Masker {
    values: Vec<Vec<u8>>,
    replacement: Vec<u8>,
    /// The end of the stream so far, which may be the start of a value.
    held: Vec<u8>,
    /// How many of the held bytes belong to a stretch that has been replaced already.
    covered: usize,
    has_matched: bool,
}

/// A writer that passes its input through a [`Masker`]. Dropping it writes the rest.
pub struct Masked<W: Write> {
    inner: W,
    masker: Masker,
}

impl Masker {
    /// A masker that puts `replacement` in place of these values.
    pub fn new(mut values: Vec<Vec<u8>>, replacement: &str) -> Self {
        values.retain(|value| !value.is_empty());
        values.sort();
        values.dedup();
        Self { values, replacement: replacement.into(), held: Vec::new(), covered: 0, has_matched: false }
    }

    /// Writes `***` for the secrets.
    pub fn of_secrets(secrets: &[Secret]) -> Self {
        Self::new(secrets.iter().map(|secret| secret.trimmed().into()).collect(), "***")
    }

    /// Whether it has replaced anything yet.
    pub fn has_matched(&self) -> bool {
        self.has_matched
    }

    /// Takes the next bytes, and gives those that can be passed on now.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        if self.values.is_empty() {
            return bytes.to_vec();
        }
        self.held.extend(bytes);
        let undecided = self.values.iter().map(|value| longest_start(value, &self.held)).max().unwrap_or(0);
        self.release(self.held.len() - undecided)
    }

    /// Ends the stream, and gives what was held back.
    pub fn finish(&mut self) -> Vec<u8> {
        self.release(self.held.len())
    }

    /// Masks a whole text.
    pub fn mask(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.held.extend(bytes);
        self.finish()
    }

    /// Masks the first `limit` bytes of a text, with `…` for the rest. A value that the cut goes through is left out.
    pub fn mask_start(&mut self, text: &str, limit: usize) -> String {
        if text.len() <= limit {
            return String::from_utf8_lossy(&self.mask(text.as_bytes())).into_owned();
        }
        let start = self.push(&text.as_bytes()[..text.floor_char_boundary(limit)]);
        self.finish();
        format!("{}…", String::from_utf8_lossy(&start))
    }

    /// Masks and gives the held bytes up to `end`.
    fn release(&mut self, end: usize) -> Vec<u8> {
        let mut output = Vec::with_capacity(end);
        let mut done = self.covered;
        for found in self.matches().into_iter().filter(|found| found.start < end) {
            if found.start >= done {
                output.extend(&self.held[done..found.start]);
                output.extend(&self.replacement);
            }
            done = done.max(found.end);
            self.has_matched = true;
        }
        output.extend(&self.held[done.min(end)..end]);
        self.covered = done.saturating_sub(end);
        self.held.drain(..end);
        output
    }

    /// The places of the values in the held bytes, in order. Of overlapping ones, it has enough to cover them all.
    fn matches(&self) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        for value in self.values.iter().filter(|value| value.len() <= self.held.len()) {
            let mut next = memmem::find(&self.held, value);
            while let Some(start) = next {
                let end = start + value.len();
                found.push(start..end);
                // Only the last overlapping place counts, so that a run of one letter takes no more time than other text.
                let overlap = &self.held[start + 1..self.held.len().min(end + value.len() - 1)];
                next = match memmem::rfind(overlap, value) {
                    Some(offset) => Some(start + 1 + offset),
                    None => memmem::find(&self.held[end..], value).map(|offset| end + offset),
                };
            }
        }
        found.sort_by_key(|range| range.start);
        found
    }
}

/// The length of the longest end of `text` that is a start of `value`, but not all of it.
pub(super) fn longest_start(value: &[u8], text: &[u8]) -> usize {
    (1..value.len()).rev().find(|length| text.ends_with(&value[..*length])).unwrap_or(0)
}

/// The text with `***` for the secrets.
pub fn masked(text: &str, secrets: &[Secret]) -> String {
    if secrets.is_empty() {
        return text.to_owned();
    }
    String::from_utf8_lossy(&Masker::of_secrets(secrets).mask(text.as_bytes())).into_owned()
}

impl<W: Write> Masked<W> {
    /// Wraps a writer, so that these secrets never reach it.
    pub fn new(inner: W, secrets: &[Secret]) -> Self {
        Self { inner, masker: Masker::of_secrets(secrets) }
    }
}

impl<W: Write> Write for Masked<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write_all(&self.masker.push(bytes))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<W: Write> Drop for Masked<W> {
    fn drop(&mut self) {
        let _ = self.inner.write_all(&self.masker.finish());
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn in_pieces(values: &[impl AsRef<str>], text: &str, size: usize) -> String {
        let mut masker = Masker::new(values.iter().map(|value| value.as_ref().into()).collect(), "*");
        let mut output: Vec<u8> = text.as_bytes().chunks(size).flat_map(|piece| masker.push(piece)).collect();
        output.extend(masker.finish());
        String::from_utf8(output).unwrap()
    }

    #[test]
    fn a_secret_inside_another_does_not_uncover_it() {
        let values = ["admin", "postgres://admin:hunter2@db", "@db/x"];
        for size in 1..50 {
            assert_eq!(
                in_pieces(&values, "admin at postgres://admin:hunter2@db/x, adm", size),
                "* at *, adm"
            );
        }
    }

    #[test]
    fn a_cut_shows_no_part_of_a_value() {
        let mut masker = Masker::new(vec!["hunter2".into()], "*");
        assert_eq!(masker.mask_start("a hunter2 b hunter2", 17), "a * b …");
        assert_eq!(masker.mask_start("r2 hunter2", 17), "r2 *");
    }

    #[test]
    fn a_run_of_one_letter_has_few_places() {
        let mut masker = Masker::new(vec![vec![b'a'; 1000]; 1000], "*");
        masker.held = vec![b'a'; 100_000];
        assert!(masker.matches().len() <= 101);
        assert_eq!(masker.finish(), b"*");
    }

    proptest! {
        #![proptest_config(sandcast_core::seeded!(2000))]

        #[test]
        fn exactly_the_covered_bytes_go_however_the_stream_is_cut(
            values in prop::collection::vec("[ab]{1,5}", 1..4),
            text in "[abc]{0,30}",
            size in 1..8usize,
        ) {
            let is_covered = |at: usize| {
                let covers = |value: &String, start: usize| text[start..].starts_with(value) && at < start + value.len();
                values.iter().any(|value| (0..=at).any(|start| covers(value, start)))
            };
            let left: String = text.char_indices().filter(|(at, _)| !is_covered(*at)).map(|(_, c)| c).collect();
            let masked = in_pieces(&values, &text, size);
            prop_assert_eq!(masked.replace('*', ""), left);
            prop_assert_eq!(masked, in_pieces(&values, &text, 100));
        }
    }
}
