//! The operating system and processor that an image is for.

use crate::support::{Result, problem};
use std::fmt;

use serde::{Deserialize, Serialize};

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
    pub fn parse(text: &str) -> Option<Self> {
        let (architecture, variant) = match text.split('/').collect::<Vec<_>>()[..] {
            ["linux", architecture] => (architecture, None),
            ["linux", architecture, variant] if super::is_tag(variant) => {
                (architecture, Some(variant.to_owned()))
            }
            _ => return None,
        };
        let known = ARCHITECTURES.iter().any(|(name, _)| *name == architecture);
        known.then(|| Self {
            architecture: architecture.to_owned(),
            os: "linux".to_owned(),
            variant,
            ..Self::default()
        })
    }

    /// Linux on the processor that this program was compiled for.
    pub fn native() -> Self {
        Self::linux(std::env::consts::ARCH)
    }

    /// By either name of the architecture.
    pub fn linux(machine: &str) -> Self {
        let name =
            ARCHITECTURES.iter().find(|(_, uname)| *uname == machine).map_or(machine, |(name, _)| name);
        Self { architecture: name.to_owned(), os: "linux".to_owned(), ..Self::default() }
    }

    /// The architecture as `uname -m` names it.
    pub fn machine(&self) -> &'static str {
        ARCHITECTURES.iter().find(|(name, _)| *name == self.architecture).map_or("", |(_, uname)| uname)
    }

    pub fn listed(platforms: &[Self]) -> String {
        Vec::from_iter(platforms.iter().map(Self::to_string)).join(" and ")
    }

    /// For a flag.
    pub fn argument(text: &str) -> Result<Self, &'static str> {
        Self::parse(text).ok_or("write linux/amd64 or linux/arm64")
    }

    /// Refuses the image `name`, which is for this platform, if another is wanted.
    pub fn require(&self, name: &str, wanted: Option<&Platform>) -> Result<()> {
        let Some(wanted) = wanted.filter(|wanted| !wanted.accepts(self)) else { return Ok(()) };
        let problem = problem!(NoSuchImage, "{name} is for {self}, not {wanted}");
        Err(problem.hint("name an image or an index that has that platform").invalid())
    }

    pub fn accepts(&self, offered: &Platform) -> bool {
        (&self.os, &self.architecture) == (&offered.os, &offered.architecture)
            && (self.variant.is_none() || offered.variant.is_none() || self.variant == offered.variant)
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.os, self.architecture)?;
        self.variant.iter().try_for_each(|variant| write!(f, "/{variant}"))
    }
}
