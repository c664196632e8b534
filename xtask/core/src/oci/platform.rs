//! The operating system and processor that an image is for.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::support::{Result, problem};

/// Each architecture as OCI names it, and as `uname -m` does.
pub const ARCHITECTURES: [(&str, &str); 7] = [
    ("amd64", "x86_64"),
    ("arm64", "aarch64"),
    ("arm", "armv7l"),
    ("386", "i686"),
    ("ppc64le", "ppc64le"),
    ("riscv64", "riscv64"),
    ("s390x", "s390x"),
];

/// A system and processor, such as `linux/amd64`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Platform {
    #[serde(default)]
    pub architecture: String,
    #[serde(default)]
    pub os: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
    /// In an index, what a runtime must have to choose the entry.
    #[serde(default, rename = "os.features", skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<String>,
}

impl Platform {
    /// Reads `linux/ARCHITECTURE[/VARIANT]`.
    pub fn parse(text: &str) -> Option<Self> {
        let (architecture, variant) = match text.split('/').collect::<Vec<_>>()[..] {
            ["linux", architecture] => (architecture, None),
            ["linux", architecture, variant] if super::is_tag(variant) => {
                (architecture, Some(variant.to_owned()))
            }
            _ => return None,
        };
        let known = ARCHITECTURES.iter().any(|(name, _)| *name == architecture);
        if known {
            Some(Self {
                architecture: architecture.to_owned(),
                os: "linux".to_owned(),
                variant,
                ..Self::default()
            })
        } else {
            None
        }
    }

    /// The platform of Linux on the processor that this program was compiled for.
    pub fn native() -> Self {
        Self::linux(std::env::consts::ARCH)
    }

    /// The platform of Linux on this processor, which may be named as in OCI or as by `uname`.
    pub fn linux(machine: &str) -> Self {
        let name =
            ARCHITECTURES.iter().find(|(_, uname)| *uname == machine).map_or(machine, |(name, _)| name);
        Self { architecture: name.to_owned(), os: "linux".to_owned(), ..Self::default() }
    }

    /// The architecture as `uname -m` names it.
    pub fn machine(&self) -> &'static str {
        ARCHITECTURES.iter().find(|(name, _)| *name == self.architecture).map_or("", |(_, uname)| uname)
    }

    /// Joins the platforms' names for a message.
    pub fn listed(platforms: &[Self]) -> String {
        Vec::from_iter(platforms.iter().map(Self::to_string)).join(" and ")
    }

    /// Reads the value of `--platform`. The error is a hint.
    pub fn argument(text: &str) -> Result<Self, &'static str> {
        Self::parse(text).ok_or("write linux/amd64 or linux/arm64")
    }

    /// Refuses the image `name`, which is for this platform, if another is wanted.
    pub fn require(&self, name: &str, wanted: Option<&Platform>) -> Result<()> {
        let Some(wanted) = wanted.filter(|wanted| !wanted.accepts(self)) else { return Ok(()) };
        let problem = problem!(NoSuchImage, "{name} is for {self}, not {wanted}");
        Err(problem.hint("name an image or an index that has that platform").invalid())
    }

    /// Whether an image for `offered` can be what is meant by this platform. One that names no variant means any.
    pub fn accepts(&self, offered: &Platform) -> bool {
        let is_same_kind = self.os == offered.os && self.family() == offered.family();
        is_same_kind
            && (self.variant.is_none() || offered.variant.is_none() || offered.level() <= self.level())
    }

    /// The one that Docker would pull: the highest variant that this platform can run, and of equals the first.
    /// Where all are higher and no variant was asked for, it is the lowest.
    pub fn choose<T>(&self, offers: impl IntoIterator<Item = T>, of: impl Fn(&T) -> &Platform) -> Option<T> {
        let accepted = offers.into_iter().filter(|offer| self.accepts(of(offer)));
        accepted.min_by_key(|offer| {
            let level = of(offer).level();
            (level > self.level(), level.abs_diff(self.level()))
        })
    }

    /// The architecture by its OCI name, which an index need not use.
    fn family(&self) -> &str {
        match self.architecture.as_str() {
            "x86_64" | "x86-64" => "amd64",
            "aarch64" => "arm64",
            "i386" => "386",
            other => other,
        }
    }

    /// The variant as a number, in tenths: `v8.2` is 82. With none, it is containerd's default.
    fn level(&self) -> u32 {
        let Some(variant) = self.variant.as_deref().filter(|variant| !variant.is_empty()) else {
            return match self.family() {
                "amd64" => 10,
                "arm" => 70,
                "arm64" => 80,
                _ => 0,
            };
        };
        let number = variant.trim_start_matches(char::is_alphabetic).parse::<f32>();
        number.map_or(u32::MAX, |number| (number * 10.0).round() as u32)
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.os, self.architecture)?;
        self.variant.iter().try_for_each(|variant| write!(f, "/{variant}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variant_is_chosen_as_docker_chooses() {
        let platform = |text: &str| {
            let (architecture, variant) = text.split_once('/').unwrap_or((text, ""));
            let variant = if variant.is_empty() { None } else { Some(variant.to_owned()) };
            Platform { architecture: architecture.into(), os: "linux".into(), variant, features: Vec::new() }
        };
        for (wanted, offered, chosen) in [
            ("amd64", "amd64/v3 amd64", Some(1)),
            ("amd64", "amd64/v2 amd64/v1 amd64", Some(1)),
            ("amd64", "amd64/v4 amd64/v3", Some(1)),
            ("amd64", "arm64 x86_64", Some(1)),
            ("amd64/v3", "amd64 amd64/v4 amd64/v2", Some(2)),
            ("amd64/v2", "amd64/v3", None),
            ("arm64", "arm64/v9 arm64/v8.2 arm64/v8", Some(2)),
            ("arm64/v8", "arm/v8 aarch64/8", Some(1)),
            ("arm", "arm/v5 arm/v8 arm/v7 arm/v6", Some(2)),
            ("arm/v6", "arm/v7 arm/v5", Some(1)),
        ] {
            let offers = offered.split(' ').map(platform).enumerate();
            let found = platform(wanted).choose(offers, |(_, offer)| offer);
            assert_eq!(found.map(|(index, _)| index), chosen, "{wanted} of {offered}");
        }
    }
}
