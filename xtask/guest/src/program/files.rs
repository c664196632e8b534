//! The operations on files. Each blocks, so it runs on a thread of its own.

use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use sandcast_guest::blocking::{Blocking, CHUNK_BYTES, FrameWriter};
use sandcast_guest::protocol::{About, Config, FileKind, FileOperation};
use sandcast_guest::{Stream, frame};
use tokio::runtime::Handle;

use crate::account;
use crate::{access, archive, at, index, server, state};

/// How long a file operation waits for sandcast, whose process may be suspended.
const PATIENCE: Duration = Duration::from_secs(86_400);

pub async fn serve(operation: FileOperation, stream: Stream) -> io::Result<()> {
    let (reader, writer) = stream.into_inner();
    let runtime = Handle::current();
    let (done, finished) = tokio::sync::oneshot::channel();
    // Where a sandbox has used up its processes this fails, and tokio's own pool would panic.
    std::thread::Builder::new().spawn(move || {
        let mut input =
            BufReader::with_capacity(CHUNK_BYTES, Blocking::new(reader, runtime.clone(), PATIENCE));
        let mut frames = FrameWriter(Blocking::new(writer, runtime, PATIENCE));
        let mut output = BufWriter::with_capacity(CHUNK_BYTES, &mut frames);
        let result = perform(&operation, &mut input, &mut output).and_then(|()| output.flush());
        drop(output);
        // sandcast reads the answer only once it has sent all of the input.
        let _ = io::copy(&mut input, &mut io::sink());
        let _ = done.send((tokio::io::join(input.into_inner().stream, frames.0.stream), result));
    })?;
    let (mut stream, result) = finished.await.map_err(io::Error::other)?;
    frame::write(&mut stream, &[]).await?;
    server::answer(stream, result).await
}

fn perform(operation: &FileOperation, input: &mut impl BufRead, output: &mut impl Write) -> io::Result<()> {
    match operation {
        FileOperation::Read { path } => read(path, output).map_err(at(path)),
        FileOperation::Stat { path } => Ok(serde_json::to_writer(output, &stat(path).map_err(at(path))?)?),
        FileOperation::Write { path } => write(path, input).map_err(at(path)),
        FileOperation::Unpack { root } => {
            let config: Config = state::load(state::CONFIG)?.unwrap_or_default();
            archive::unpack(input, Path::new(root), &account::find(&config.user)?)
        }
        FileOperation::Pack { root } => archive::pack(input, Path::new(root), output),
        FileOperation::Remove { root } => archive::remove(input, Path::new(root)),
        FileOperation::List { root } => index::list(Path::new(root), output),
        FileOperation::Index { root } => index::write(Path::new(root), &index_of(root)),
        FileOperation::Changes { root } => index::compare(Path::new(root), &index_of(root), output),
        FileOperation::For(caller, wanted) => {
            access::perform(&access::Actor::become_on_this_thread(caller)?, wanted, input, output)
        }
    }
}

fn index_of(root: &str) -> std::path::PathBuf {
    state::path(&format!("index{}", root.replace('/', "-")))
}

fn stat(path: &str) -> io::Result<About> {
    let kind = match std::fs::metadata(path)? {
        about if about.is_dir() => FileKind::Folder,
        about if about.is_file() => FileKind::File,
        _ => FileKind::Other,
    };
    Ok(About { kind })
}

fn read(path: &str, output: &mut impl Write) -> io::Result<()> {
    if !std::fs::metadata(path)?.is_file() {
        return Err(io::Error::new(io::ErrorKind::NotFound, "it is not a file"));
    }
    io::copy(&mut std::fs::File::open(path)?, output).map(drop)
}

fn write(path: &str, input: &mut impl BufRead) -> io::Result<()> {
    let mut file = std::fs::File::create(path)?;
    file.set_permissions(PermissionsExt::from_mode(0o644))?;
    io::copy(input, &mut file).map(drop)
}
