//! Which files `ADD` unpacks. Docker goes by a file's bytes, and never by its name.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

/// How a tar archive is compressed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Archive {
    Plain,
    Gzip,
    Bzip2,
    Xz,
    Zstd,
}

impl Archive {
    /// The kind of archive that a file is. It is none unless the file, once decompressed, opens with a tar header.
    pub fn of(path: &Path) -> io::Result<Option<Self>> {
        let mut file = BufReader::new(fs_err::File::open(path)?);
        let (archive, tar): (Self, Box<dyn Read>) = match file.fill_buf()? {
            [0x1f, 0x8b, 0x08, ..] => (Self::Gzip, Box::new(flate2::read::MultiGzDecoder::new(file))),
            [b'B', b'Z', b'h', ..] => (Self::Bzip2, Box::new(bzip2::read::MultiBzDecoder::new(file))),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
                (Self::Xz, Box::new(lzma_rust2::XzReader::new(file, true)))
            }
            // The second is a frame that a decoder skips.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                (Self::Zstd, Box::new(zstd::Decoder::new(file)?))
            }
            _ => (Self::Plain, Box::new(file)),
        };
        let has_header = matches!(tar::Archive::new(tar).entries()?.raw(true).next(), Some(Ok(_)));
        Ok(if has_header { Some(archive) } else { None })
    }

    /// The command that unpacks `file` into `folder`, and removes it. Both are quoted for a shell already.
    pub fn unpack_command(self, file: &str, folder: &str) -> String {
        let ending = match self {
            Self::Plain | Self::Gzip => return format!("tar -xf {file} -C {folder} && rm {file}"),
            Self::Bzip2 => "bz2",
            Self::Xz => "xz",
            Self::Zstd => "zst",
        };
        // A slim base has no program for these, but its apt reads them by their ending.
        let named = format!("{file}.{ending}");
        format!(
            "mv {file} {named} && /usr/lib/apt/apt-helper cat-file {named} | tar -x -C {folder} && rm {named}"
        )
    }
}
