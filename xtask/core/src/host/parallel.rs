//! The shapes of concurrency that sandcast needs.

use std::io::{self, BufReader, BufWriter, PipeReader, Read, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};

use crate::support::Result;

pub const CHUNK_BYTES: usize = 1 << 19;
const PIPE_BYTES: usize = 1 << 16;
const CHUNKS_AHEAD: usize = 4;

/// How many threads can run at once.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(2, usize::from)
}

/// Does `work` on every item, on up to `threads` threads. After a failure no further item is begun.
pub fn map<T: Sync, U: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let next = AtomicUsize::new(0);
    let results = Mutex::new(Vec::new());
    let worker = || {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { break };
            let result = work(item);
            if result.is_err() {
                next.fetch_max(items.len(), Ordering::Relaxed);
            }
            results.lock().expect("no worker panics with the lock").push((index, result));
        }
    };
    std::thread::scope(|scope| {
        (1..threads.min(items.len())).for_each(|_| drop(scope.spawn(worker)));
        worker();
    });
    let mut results = results.into_inner().expect("no worker panics with the lock");
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Gives `read`, on a thread of its own, what `write` writes. If both fail, the writer's is the cause.
pub fn pipe<W, R: Send>(
    write: impl FnOnce(&mut dyn Write) -> Result<W>,
    read: impl FnOnce(&mut PipeReader) -> Result<R> + Send,
) -> Result<(W, R)> {
    let (mut reader, writer) = io::pipe()?;
    std::thread::scope(|scope| {
        // What it leaves is drained, so that the writer never waits for it or fails because of it.
        let reading = scope.spawn(move || (read(&mut reader), io::copy(&mut reader, &mut io::sink())).0);
        let mut writer = BufWriter::with_capacity(PIPE_BYTES, writer);
        let written = write(&mut writer).and_then(|written| Ok(writer.flush().map(|()| written)?));
        drop(writer);
        let read = reading.join().expect("no reader panics");
        Ok((written?, read?))
    })
}

/// Gives one stream to two readers at the same time.
pub fn tee<A, B: Send>(
    source: impl Read,
    first: impl FnOnce(&mut dyn Read) -> Result<A>,
    second: impl FnOnce(&mut dyn Read) -> Result<B> + Send,
) -> Result<(A, B)> {
    pipe(|copy| first(&mut Tee(source, copy)), |copy| second(&mut BufReader::with_capacity(PIPE_BYTES, copy)))
}

struct Tee<R, W>(R, W);

impl<R: Read, W: Write> Read for Tee<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.write_all(&buffer[..count]).map(|()| count)
    }
}

/// Reads `source` on a thread of its own, a few chunks ahead of the consumer.
pub fn read_ahead(mut source: impl Read + Send + 'static) -> impl Read + Send {
    let ((sender, chunks), (spent, reusable)) = (sync_channel(CHUNKS_AHEAD), channel());
    std::thread::spawn(move || {
        loop {
            let mut chunk: Vec<u8> = reusable.try_recv().unwrap_or_default();
            chunk.resize(CHUNK_BYTES, 0);
            let outcome = fill(&mut source, &mut chunk);
            let is_last = outcome.is_err() || chunk.len() < CHUNK_BYTES;
            if sender.send(outcome.map(|()| chunk)).is_err() || is_last {
                break;
            }
        }
    });
    ReadAhead { chunks, spent, current: io::Cursor::default() }
}

/// Unlike `read_to_end`, this zeroes nothing and asks for large pieces, which a decompressor is faster at.
fn fill(source: &mut impl Read, chunk: &mut Vec<u8>) -> io::Result<()> {
    let mut filled = 0;
    while filled < chunk.len() {
        match source.read(&mut chunk[filled..]) {
            Ok(0) => chunk.truncate(filled),
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

struct ReadAhead {
    chunks: Receiver<io::Result<Vec<u8>>>,
    spent: Sender<Vec<u8>>,
    current: io::Cursor<Vec<u8>>,
}

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            let next = io::Cursor::new(self.chunks.recv().unwrap_or(Ok(Vec::new()))?);
            let _ = self.spent.send(std::mem::replace(&mut self.current, next).into_inner());
        }
        self.current.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_ahead_changes_no_byte() {
        for length in [0, 1, CHUNK_BYTES, CHUNK_BYTES * 3 * CHUNKS_AHEAD + 1] {
            let bytes = Vec::from_iter((0..length).map(|at| (at % 251) as u8));
            let mut read = Vec::new();
            read_ahead(io::Cursor::new(bytes.clone())).read_to_end(&mut read).unwrap();
            assert!(read == bytes, "{length} bytes");
        }
    }
}
