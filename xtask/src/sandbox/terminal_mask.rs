//! Masking secrets in a terminal's output, where a colour, a cursor's move or a wrapped line may stand inside one.

use anstream::adapter::StripBytes;
use memchr::memmem;

use super::Secret;
use super::mask::{Masker, longest_start};

/// The most output that waits for the rest of a secret.
const MAX_HELD_BYTES: usize = 1 << 16;

/// A filter that hides secrets in a terminal's output, also where codes or line breaks split them.
pub struct TerminalMasker {
    /// Comes first, and finds a value that is whole, also inside a code such as a window's title.
    plain: Masker,
    /// The values as they show: without any space.
    values: Vec<Vec<u8>>,
    codes: StripBytes,
    held: Vec<(u8, Kind)>,
    is_in_secret: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Part of a code, or a space of any sort.
    Layout,
    Text,
    Secret,
}

impl TerminalMasker {
    /// A masker for these secrets.
    pub fn new(secrets: &[Secret]) -> Self {
        let visible =
            |secret: &Secret| secret.trimmed().bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
        let mut values: Vec<Vec<u8>> = secrets.iter().map(visible).collect();
        values.retain(|value| !value.is_empty());
        Self {
            plain: Masker::of_secrets(secrets),
            values,
            codes: StripBytes::new(),
            held: Vec::new(),
            is_in_secret: false,
        }
    }

    /// Takes the next bytes, and gives those that can be passed on now.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let bytes = self.plain.push(bytes);
        if self.values.is_empty() {
            return bytes;
        }
        let undecided = self.take_in(&bytes);
        self.release(undecided.max(self.held.len().saturating_sub(MAX_HELD_BYTES)))
    }

    /// Ends the stream, and gives what was held back.
    pub fn finish(&mut self) -> Vec<u8> {
        let rest = self.plain.finish();
        self.take_in(&rest);
        self.release(self.held.len())
    }

    /// Holds the bytes and marks each secret. Gives the place from which the held bytes may be the start of one.
    fn take_in(&mut self, bytes: &[u8]) -> usize {
        for byte in bytes {
            let is_printed = self.codes.strip_next(&[*byte]).count() > 0;
            let kind = if is_printed && !byte.is_ascii_whitespace() { Kind::Text } else { Kind::Layout };
            self.held.push((*byte, kind));
        }
        let places: Vec<usize> =
            (0..self.held.len()).filter(|place| self.held[*place].1 != Kind::Layout).collect();
        let text: Vec<u8> = places.iter().map(|place| self.held[*place].0).collect();
        let mut undecided = 0;
        for value in &self.values {
            let mut from = 0;
            while let Some(offset) = memmem::find(&text[from..], value) {
                for place in &places[from + offset..][..value.len()] {
                    self.held[*place].1 = Kind::Secret;
                }
                from += offset + 1;
            }
            undecided = undecided.max(longest_start(value, &text));
        }
        places.get(text.len() - undecided).copied().unwrap_or(self.held.len())
    }

    fn release(&mut self, end: usize) -> Vec<u8> {
        let mut output = Vec::with_capacity(end);
        for (byte, kind) in self.held.drain(..end) {
            match kind {
                Kind::Secret if self.is_in_secret => {}
                Kind::Secret => output.extend(b"***"),
                Kind::Text | Kind::Layout => output.push(byte),
            }
            if kind != Kind::Layout {
                self.is_in_secret = kind == Kind::Secret;
            }
        }
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_whatever_stands_inside_it() {
        let secrets =
            ["hunter-två", "line one\nline two"].map(|value| Secret::shown(("KEY".into(), value.into())));
        for (shown, masked) in [
            ("a hunter-två b hunt", "a *** b hunt"),
            ("hun\x1b[1;31mter-två\x1b[0m!", "***\x1b[1;31m\x1b[0m!"),
            ("hunte\r\n  r-två.", "***\r\n  ."),
            ("\x1b]0;hunter-två\x07", "\x1b]0;***\x07"),
            ("line one\r\nline two", "*** \r\n "),
        ] {
            for size in 1..=shown.len() {
                let mut masker = TerminalMasker::new(&secrets);
                let mut output: Vec<u8> =
                    shown.as_bytes().chunks(size).flat_map(|piece| masker.push(piece)).collect();
                output.extend(masker.finish());
                assert_eq!(String::from_utf8(output).unwrap(), masked, "in pieces of {size}");
            }
        }
    }
}
