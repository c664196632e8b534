//! The two shapes of concurrency that sandcast needs.

use std::io::{self, Read};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};

use crate::diagnostic::Result;

const CHUNK_BYTES: usize = 1 << 18;

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(2, usize::from)
}

/// `work` on every item, on up to `threads` threads. After a failure no further item is begun.
pub fn map<T: Sync, U: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let (next, results) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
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

/// Reads `source` on a thread of its own, a few chunks ahead of the consumer.
pub fn read_ahead(mut source: impl Read + Send + 'static) -> impl Read {
    let (sender, chunks) = sync_channel(8);
    std::thread::spawn(move || {
        loop {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES);
            let outcome = (&mut source).take(CHUNK_BYTES as u64).read_to_end(&mut chunk);
            let is_last = !matches!(outcome, Ok(CHUNK_BYTES));
            if sender.send(outcome.map(|_| chunk)).is_err() || is_last {
                break;
            }
        }
    });
    ReadAhead { chunks, current: io::Cursor::default() }
}

struct ReadAhead {
    chunks: Receiver<io::Result<Vec<u8>>>,
    current: io::Cursor<Vec<u8>>,
}

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            self.current = io::Cursor::new(self.chunks.recv().unwrap_or(Ok(Vec::new()))?);
        }
        self.current.read(buffer)
    }
}
