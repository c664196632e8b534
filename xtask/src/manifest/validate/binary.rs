//! The rules of an entry of `binaries`.

use super::Rules;
use super::entries::quoted;
use super::values::{is_line, is_relative};
use crate::manifest::{Binary, Format, url_ending};
use crate::oci::{ARCHITECTURES, Platform};
use crate::support::diagnostic::Code;
use crate::support::document::did_you_mean;

impl Rules<'_> {
    pub fn binary(&mut self, at: &str, binary: &Binary) {
        self.name(&format!("{at}/name"), &binary.name);
        binary.url.values().into_iter().for_each(|url| self.url(&format!("{at}/url"), url));
        let fill = format!("binary {}", quoted(binary.url.values().first().unwrap_or(&"URL")));
        binary.sha256.values().into_iter().for_each(|sum| self.sha256(&format!("{at}/sha256"), sum, &fill));
        for member in binary.member.iter().flat_map(|member| member.values()) {
            let is_inside = is_line(member) && is_relative(member) && !member.starts_with('-');
            self.require(
                is_inside,
                &format!("{at}/member"),
                member,
                "a path in an archive",
                "write it as `tar -t` lists it",
            );
        }
        if let Some(path) = &binary.path {
            let rule = if binary.is_whole_archive() { Self::folder } else { Self::absolute };
            rule(self, &format!("{at}/path"), path);
        }
        let format = binary.format();
        for (key, is_idle) in [
            ("member", binary.member.is_some() && !matches!(format, Format::Tar | Format::Zip)),
            ("strip", binary.strip > 0 && !(format == Format::Tar && binary.is_whole_archive())),
        ] {
            if is_idle {
                let hint = "`member` is for an archive, and `strip` for a whole tar archive; `format` overrides the URL's ending";
                self.report(
                    Code::Conflict,
                    &format!("{at}/{key}"),
                    format!("`{key}` does nothing here"),
                    hint,
                );
            }
        }
        // tar tells compressions apart by itself; a single file gets one program for all.
        let differ = |one, other| match format {
            Format::Compressed => url_ending(one) != url_ending(other),
            _ => binary.format.is_none() && Format::of(one) != Format::of(other),
        };
        if binary.url.values().windows(2).any(|pair| differ(pair[0], pair[1])) {
            self.report(
                Code::Conflict,
                &format!("{at}/url"),
                "the URLs are of different kinds".into(),
                "take the same kind of download for each architecture",
            );
        }
        self.architectures(at, binary);
    }

    fn architectures(&mut self, at: &str, binary: &Binary) {
        let known = ARCHITECTURES.map(|(name, _)| name);
        let platform = self.class.manifest.platform.as_deref().and_then(Platform::parse);
        let tables: Vec<_> =
            binary.by_arch().into_iter().filter_map(|(key, value)| Some((key, value.table()?))).collect();
        let mut needed: Vec<&str> =
            tables.iter().flat_map(|(_, table)| table.keys()).map(String::as_str).collect();
        needed.extend(platform.as_ref().map(|platform| platform.architecture.as_str()));
        for (key, table) in &tables {
            let at = format!("{at}/{key}");
            for name in table.keys().filter(|name| !known.contains(&name.as_str())) {
                let renamed = ARCHITECTURES
                    .iter()
                    .find(|(_, uname)| uname == name)
                    .map_or(name.as_str(), |(oci, _)| oci);
                self.report(
                    Code::UnknownKey,
                    &at,
                    format!("unknown architecture `{name}`"),
                    &did_you_mean(renamed, known),
                );
            }
            let lacking = needed.iter().find(|name| !table.contains_key(**name));
            if let Some(name) = lacking.or(table.is_empty().then_some(&"any architecture")) {
                let hint =
                    "the tables of a binary list the same architectures, the manifest's platform among them";
                self.report(Code::MissingKey, &at, format!("`{key}` has nothing for {name}"), hint);
            }
        }
    }
}
