//! What the sandbox uses, from its control group in either version.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use sandcast_guest::calls::Usage;

const INTERVAL: Duration = Duration::from_secs(5);
/// An hour's worth.
const MAX_SAMPLES: usize = 720;

#[derive(Default)]
pub struct Meter {
    is_started: Cell<bool>,
    samples: RefCell<VecDeque<Usage>>,
    /// When the last sample was taken, and the processor's nanoseconds up to then.
    last: Cell<Option<(Instant, u64)>>,
}

impl Meter {
    /// Takes a sample now and then, from now on.
    pub fn start(self: &Rc<Self>) {
        if self.is_started.replace(true) {
            return;
        }
        let meter = self.clone();
        tokio::task::spawn_local(async move {
            while let Ok(sample) = meter.measure() {
                meter.last.set(processor_time().ok().map(|used| (Instant::now(), used)));
                let surplus = (meter.samples.borrow().len() + 1).saturating_sub(MAX_SAMPLES);
                meter.samples.borrow_mut().drain(..surplus);
                meter.samples.borrow_mut().push_back(sample);
                tokio::time::sleep(INTERVAL).await;
            }
        });
    }

    /// The samples so far, and one of this moment.
    pub fn samples(&self) -> io::Result<Vec<Usage>> {
        let now = self.measure()?;
        Ok(self
            .samples
            .borrow()
            .iter()
            .copied()
            .filter(|earlier| earlier.time < now.time)
            .chain([now])
            .collect())
    }

    fn measure(&self) -> io::Result<Usage> {
        let used = processor_time()?;
        let since_last = |(then, before): (Instant, u64)| {
            used.saturating_sub(before) as f64 / then.elapsed().as_nanos().max(1) as f64
        };
        let disk = rustix::fs::statvfs("/")?;
        Ok(Usage {
            time: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs() as i64),
            cores: self.last.get().map_or(0.0, since_last),
            memory: number("memory.current", "").or_else(|_| number("memory/memory.usage_in_bytes", ""))?,
            cache: number("memory.stat", "file ").or_else(|_| number("memory/memory.stat", "cache "))?,
            disk_used: (disk.f_blocks - disk.f_bfree) * disk.f_frsize,
            disk_total: disk.f_blocks * disk.f_frsize,
        })
    }
}

/// The processor time that the container has used, in nanoseconds.
fn processor_time() -> io::Result<u64> {
    number("cpu.stat", "usage_usec ")
        .map(|micros| micros * 1000)
        .or_else(|_| number("cpuacct/cpuacct.usage", ""))
}

/// The number after `key` on a line of one of the control group's files.
fn number(file: &str, key: &str) -> io::Result<u64> {
    let unknown = || io::Error::other("the container's control group does not say what it uses");
    let text = std::fs::read_to_string(format!("/sys/fs/cgroup/{file}")).map_err(|_| unknown())?;
    text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok()).ok_or_else(unknown)
}
