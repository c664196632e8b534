//! Which processors' programs the engine can run. Only trying tells, since it may be in a virtual machine.

use sandcast_core::oci::Platform;
use sandcast_core::support::Result;
use tar::EntryType;

use super::Engine;
use crate::layer::Facts;

/// Each architecture, its number in ELF, and its code for `exit(0)`.
const PROBES: [(&str, u16, &[u8]); 3] = [
    ("amd64", 62, b"\x31\xff\xb8\x3c\0\0\0\x0f\x05"),
    ("arm64", 183, b"\0\0\x80\xd2\xa8\x0b\x80\xd2\x01\0\0\xd4"),
    ("riscv64", 243, b"\x13\x05\0\0\x93\x08\xd0\x05\x73\0\0\0"),
];
pub const HOW_TO_EMULATE: &str = "sudo apt-get install qemu-user-static binfmt-support";

impl Engine {
    /// The engine's own platform.
    pub fn platform(&self) -> Result<Platform> {
        let about = self.about()?;
        Ok(Platform::linux(
            about["Architecture"].as_str().or(about["host"]["arch"].as_str()).unwrap_or_default(),
        ))
    }

    /// Whether the engine can run this platform, by itself or under emulation. An architecture with no probe counts
    /// only if it is the engine's own.
    pub fn runs(&self, platform: &Platform) -> Result<bool> {
        let is_own = self.platform()?.accepts(platform);
        let Some((_, machine, code)) =
            PROBES.iter().find(|probe| probe.0 == platform.architecture && !is_own)
        else {
            return Ok(is_own);
        };
        let (program, (name, _remove)) = (program(*machine, code), self.temporary_name());
        self.feed(&["import", "-", &name], |stream| {
            let facts = Facts { size: program.len() as u64, ..Facts::new(EntryType::Regular, 0o755, (0, 0)) };
            let mut archive = tar::Builder::new(stream);
            archive.append_data(&mut facts.header(0), "probe", &program[..])?;
            Ok(archive.finish()?)
        })?;
        let container = self.create(&["--network=none", &name, "/probe"])?;
        match self.read(&["start", "--attach", &container.id]) {
            Err(failure) if failure.to_string().to_lowercase().contains("exec format error") => Ok(false),
            ran => ran.map(|_| true),
        }
    }
}

/// The smallest ELF file: a header, one segment that maps the whole file, and the code.
fn program(machine: u16, code: &[u8]) -> Vec<u8> {
    let address = 0x40_0000u64;
    let headers = 120;
    let size = headers + code.len() as u64;
    let start =
        [b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0", &machine.to_le_bytes()[..], b"\x01\0\0\0"].concat();
    let places = [address + headers, 64, 0].map(u64::to_le_bytes).concat();
    let sizes = [0u16, 0, 64, 56, 1, 0, 0, 0].map(u16::to_le_bytes).concat();
    let segment = [5 << 32 | 1, 0, address, address, size, size, 0x1_0000].map(u64::to_le_bytes).concat();
    [start, places, sizes, segment, code.to_vec()].concat()
}
