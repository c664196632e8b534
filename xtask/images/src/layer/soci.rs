//! SOCI's table of one gzip layer (a zTOC): where each file is, and where decompression can begin.

use std::collections::HashSet;
use std::io::Read;

use flatbuffers::{
    FlatBufferBuilder, TableFinishedWIPOffset, WIPOffset, field_index_to_field_offset as slot,
};
use sandcast_core::oci::{Digest, paths};
use sandcast_core::support::Result;
use tar::EntryType;

use super::entries::for_each_entry;

/// Part of the cache's keys: raised when the same layer would get another table.
pub const TABLE_VERSION: u32 = 2;
/// A read fetches its whole span, and each span adds [`WINDOW_BYTES`] to the table that every start fetches.
const COLD_SPAN_BYTES: u64 = 6 << 20;
const HOT_SPAN_BYTES: u64 = 1 << 20;
/// Hot files that are nearer than this share a span, since a request costs more than the bytes between.
const HOT_GAP_BYTES: u64 = 256 << 10;
const WINDOW_BYTES: usize = 32_768;

/// An entry of the archive, as its header has it.
pub struct Member {
    header: tar::Header,
    name: Vec<u8>,
    link: Vec<u8>,
    extensions: Vec<(Vec<u8>, Vec<u8>)>,
    offset: u64,
    size: u64,
}

/// A part of the blob that decompresses with nothing before it.
pub struct Span {
    pub packed_bytes: u64,
    pub plain_bytes: u64,
    pub digest: Digest,
}

/// Lists the entries of a layer, as SOCI's table needs them.
pub fn members(tar: impl Read) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    for_each_entry(tar, |entry| {
        let extensions = entry.pax_extensions()?.into_iter().flatten().flatten();
        let extensions =
            extensions.map(|one| (one.key_bytes().to_vec(), one.value_bytes().to_vec())).collect();
        let name = entry.path_bytes().into();
        let link = entry.link_name_bytes().unwrap_or_default().into();
        members.push(Member {
            header: entry.header().clone(),
            name,
            link,
            extensions,
            offset: entry.raw_file_position(),
            size: entry.size(),
        });
        Ok(())
    })?;
    Ok(members)
}

/// The size of each span of an archive of `total` bytes: short ones around the hot files, and long ones between.
pub fn span_sizes(members: &[Member], hot: &[String], total: u64) -> Vec<u64> {
    let hot: HashSet<&str> = hot.iter().map(String::as_str).collect();
    let is_hot =
        |member: &&Member| member.size > 0 && hot.contains(&*paths::clean(&paths::decode(&member.name)));
    let mut runs: Vec<(u64, u64)> = Vec::new();
    for member in members.iter().filter(is_hot) {
        // Newer snapshotters read a file's header too, and any reads the span in which the file's end falls.
        let start = member.offset - 512;
        let end = total.min(member.offset + member.size + 1);
        match runs.last_mut() {
            Some(last) if start < last.1 + HOT_GAP_BYTES => last.1 = end,
            _ => runs.push((start, end)),
        }
    }
    let ends = runs.into_iter().flat_map(|(start, end)| [(start, COLD_SPAN_BYTES), (end, HOT_SPAN_BYTES)]);
    let mut sizes = Vec::new();
    let mut done = 0;
    for (end, longest) in ends.chain([(total, COLD_SPAN_BYTES)]) {
        while done < end {
            done += *sizes.push_mut(longest.min(end - done));
        }
    }
    sizes
}

/// The FlatBuffer of the snapshotter's `ztoc.fbs`. The first span begins `header_bytes` into the blob.
pub fn ztoc(members: &[Member], spans: &[Span], header_bytes: u64) -> Vec<u8> {
    let mut checkpoints = [&(spans.len() as u32).to_le_bytes()[..], &COLD_SPAN_BYTES.to_le_bytes()].concat();
    let mut packed = header_bytes;
    let mut plain = 0u64;
    for span in spans {
        checkpoints.extend([packed, plain].map(u64::to_le_bytes).as_flattened());
        // No odd bits, and a window that nothing refers to.
        checkpoints.resize(checkpoints.len() + 1 + WINDOW_BYTES, 0);
        (packed, plain) = (packed + span.packed_bytes, plain + span.plain_bytes);
    }

    let mut out = FlatBufferBuilder::new();
    let files: Vec<_> = members.iter().map(|member| member.write(&mut out)).collect();
    let files = out.create_vector(&files);
    let toc = table(&mut out, |out| out.push_slot_always(slot(0), files));
    let digests: Vec<_> = spans.iter().map(|span| out.create_string(span.digest.as_str())).collect();
    let digests = out.create_vector(&digests);
    let checkpoints = out.create_vector(&checkpoints);
    let compression = table(&mut out, |out| {
        out.push_slot(slot(1), spans.len() as i32 - 1, 0);
        out.push_slot_always(slot(2), digests);
        out.push_slot_always(slot(3), checkpoints);
    });
    let version = out.create_string("0.9");
    let tool = out.create_string("sandcast");
    let root = table(&mut out, |out| {
        out.push_slot_always(slot(0), version);
        out.push_slot_always(slot(1), tool);
        out.push_slot(slot(2), packed, 0);
        out.push_slot(slot(3), plain, 0);
        out.push_slot_always(slot(4), toc);
        out.push_slot_always(slot(5), compression);
    });
    out.finish_minimal(root);
    out.finished_data().to_vec()
}

type Table = WIPOffset<TableFinishedWIPOffset>;

fn table(out: &mut FlatBufferBuilder, fill: impl FnOnce(&mut FlatBufferBuilder)) -> Table {
    let start = out.start_table();
    fill(out);
    out.end_table(start)
}

/// A string that need not be UTF-8, as a file's name need not.
fn bytes(out: &mut FlatBufferBuilder, text: &[u8]) -> Option<WIPOffset<()>> {
    if text.is_empty() { None } else { Some(WIPOffset::new(out.create_byte_string(text).value())) }
}

impl Member {
    /// The value of a PAX record, which stands in for the header's field. As in Go, the last counts, unless it is empty.
    fn record(&self, key: &str) -> Option<&[u8]> {
        let (_, value) = self.extensions.iter().rfind(|(own, _)| own == key.as_bytes())?;
        if value.is_empty() { None } else { Some(value) }
    }

    fn number(&self, key: &str) -> Option<u64> {
        str::from_utf8(self.record(key)?).ok()?.parse().ok()
    }

    /// The snapshotter compares this, to the nanosecond, with the header that it reads.
    fn modified(&self) -> Option<jiff::Timestamp> {
        let Some(record) = self.record("mtime") else {
            // GNU tar writes a time before 1970 in two's complement, which the cast restores.
            return jiff::Timestamp::from_second(self.header.mtime().ok()? as i64).ok();
        };
        let text = str::from_utf8(record).ok()?;
        let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
        jiff::Timestamp::from_nanosecond(format!("{seconds}{fraction:0<9.9}").parse().ok()?).ok()
    }

    fn write(&self, out: &mut FlatBufferBuilder) -> Table {
        let header = &self.header;
        let kind = match header.entry_type() {
            EntryType::Directory => "dir",
            EntryType::Symlink => "symlink",
            EntryType::Link => "hardlink",
            EntryType::Char => "char",
            EntryType::Block => "block",
            EntryType::Fifo => "fifo",
            _ => "reg",
        };
        let time = self.modified().unwrap_or_default();
        let shared =
            [(1, kind), (10, &time.to_string())].map(|(field, text)| (field, out.create_shared_string(text)));
        let user = self.record("uname").or(header.username_bytes()).unwrap_or_default();
        let group = self.record("gname").or(header.groupname_bytes()).unwrap_or_default();
        let texts = [(0, &self.name[..]), (4, &self.link), (8, user), (9, group)]
            .map(|(field, text)| (field, bytes(out, text)));
        let pair = |(key, value): &(Vec<u8>, Vec<u8>)| {
            let texts = [(0, bytes(out, key)), (1, bytes(out, value))];
            table(out, |out| push_texts(out, &texts))
        };
        let extensions: Vec<_> = self.extensions.iter().map(pair).collect();
        let extensions = if extensions.is_empty() { None } else { Some(out.create_vector(&extensions)) };
        let [major, minor] = [header.device_major(), header.device_minor()]
            .map(|number| number.ok().flatten().unwrap_or(0).into());
        table(out, |out| {
            for (field, number) in [
                (2, self.offset),
                (3, self.size),
                (5, header.mode().unwrap_or(0).into()),
                (11, major),
                (12, minor),
            ] {
                out.push_slot::<u64>(slot(field), number, 0);
            }
            out.push_slot(slot(6), self.number("uid").or(header.uid().ok()).unwrap_or(0) as u32, 0);
            out.push_slot(slot(7), self.number("gid").or(header.gid().ok()).unwrap_or(0) as u32, 0);
            shared.into_iter().for_each(|(field, text)| out.push_slot_always(slot(field), text));
            push_texts(out, &texts);
            extensions.into_iter().for_each(|list| out.push_slot_always(slot(13), list));
        })
    }
}

fn push_texts(out: &mut FlatBufferBuilder, texts: &[(u16, Option<WIPOffset<()>>)]) {
    for (field, text) in texts {
        text.iter().for_each(|text| out.push_slot_always(slot(*field), *text));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_are_short_around_hot_files_and_cover_the_archive() {
        const MIB: u64 = 1 << 20;
        let member = |(name, offset, size): (&str, u64, u64)| Member {
            header: tar::Header::new_gnu(),
            name: name.into(),
            link: Vec::new(),
            extensions: Vec::new(),
            offset,
            size,
        };
        let members = [("cold", 512, MIB), ("./a", 5 * MIB + 512, MIB), ("b", 6 * MIB + 2048, 9)].map(member);
        assert_eq!(span_sizes(&members, &[], 9 * MIB), [6 * MIB, 3 * MIB]);
        assert_eq!(
            span_sizes(&members, &["a".into(), "b".into()], 9 * MIB),
            [5 * MIB, MIB, 2058, 3 * MIB - 2058]
        );
    }

    #[test]
    fn pax_records_replace_the_fields_of_the_header() {
        let table = |records: &[(&str, &str)]| {
            let mut archive = tar::Builder::new(Vec::new());
            archive
                .append_pax_extensions(records.iter().map(|(key, value)| (*key, value.as_bytes())))
                .unwrap();
            let mut header = tar::Header::new_ustar();
            header.set_size(0);
            header.set_mtime(60);
            archive.append_data(&mut header, "a", &[][..]).unwrap();
            ztoc(&members(&archive.into_inner().unwrap()[..]).unwrap(), &[], 0)
        };
        let count = |table: &[u8], part: &[u8]| table.windows(part.len()).filter(|one| *one == part).count();
        for (record, time) in [
            ("1700000000.5", "2023-11-14T22:13:20.5Z"),
            ("1.1234567891", "1970-01-01T00:00:01.123456789Z"),
            ("-0.25", "1969-12-31T23:59:59.75Z"),
            ("9999999999", "2286-11-20T17:46:39Z"),
            ("", "1970-01-01T00:01:00Z"),
        ] {
            assert_eq!(count(&table(&[("mtime", "7"), ("mtime", record)]), time.as_bytes()), 1, "{record}");
        }
        let owned = table(&[("uid", "3000000"), ("uname", "someone")]);
        assert_eq!(count(&owned, &3_000_000u32.to_le_bytes()), 1);
        assert_eq!(count(&owned, b"someone"), 2);
    }
}
