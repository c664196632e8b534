//! Output of any length, cut to what a model can take: its start and its end.

use std::collections::VecDeque;
use std::io;

/// How much is kept of each end.
const END_BYTES: usize = 15_000;

#[derive(Default)]
pub struct Clip {
    start: Vec<u8>,
    end: VecDeque<u8>,
    cut_bytes: usize,
}

impl Clip {
    /// The output, with a note where it was cut. `way_out` tells the model how to see the rest.
    pub fn text(self, way_out: &str) -> String {
        let note = format!("\n[sandcast cut {} bytes here; {way_out}]\n", self.cut_bytes);
        let note = if self.cut_bytes == 0 { "" } else { &note };
        String::from_utf8_lossy(&[self.start, note.into(), self.end.into()].concat()).into_owned()
    }
}

impl io::Write for Clip {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (first, rest) = bytes.split_at(bytes.len().min(END_BYTES - self.start.len()));
        self.start.extend(first);
        self.end.extend(rest);
        let surplus = self.end.len().saturating_sub(END_BYTES);
        self.end.drain(..surplus);
        self.cut_bytes += surplus;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
