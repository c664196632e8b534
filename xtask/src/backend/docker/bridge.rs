//! Reaching a guest through the streams of an `exec`, which works on a remote engine and on one in a virtual machine.

use std::os::unix::net::UnixStream;

use sandcast_core::support::{Code, Result};
use sandcast_guest::protocol::OWN;
use sandcast_images::engine::Engine;
use sandcast_images::layer::Facts;
use tar::EntryType;

use crate::backend::Guest;

/// The last arguments of `docker create`.
pub fn arguments(image: String) -> Vec<String> {
    vec![format!("--entrypoint={OWN}/guest"), image, "serve".into(), "bridged".into()]
}

/// Puts the guest program on the volume of a container that has not started.
pub fn copy_in(engine: &Engine, name: &str, guest: &[u8]) -> Result<()> {
    let facts = Facts { size: guest.len() as u64, ..Facts::new(EntryType::Regular, 0o755, (0, 0)) };
    engine.feed(&["cp", "-", &format!("{name}:{OWN}")], |input| {
        let mut archive = tar::Builder::new(input);
        archive.append_data(&mut facts.header(0), "guest", guest)?;
        Ok(archive.finish()?)
    })?;
    Ok(())
}

/// The client lives as long as the connection, and ends by itself when its input does.
pub fn connect(engine: &Engine, name: &str) -> Result<Guest> {
    let (ours, input) = UnixStream::pair()?;
    let output = input.try_clone()?;
    let client =
        engine.command(["exec", "--interactive", "--workdir=/", name, &format!("{OWN}/guest"), "bridge"]);
    let client = client.with(|client| client.stdin_file(input).stdout_file(output));
    let running = std::thread::spawn(move || client.shielded());
    let answered = Guest::over_socket(ours).and_then(|guest| guest.status().map(|_| guest));
    if answered.is_err()
        && let Ok(ended) = running.join()
    {
        ended?.checked(Code::Engine, engine.program())?;
    }
    answered
}
