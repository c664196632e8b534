//! Each ecosystem's own order of versions.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

/// A family of packages, as OSV names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Ecosystem {
    Debian,
    Ubuntu,
    PyPI,
    #[serde(rename = "npm")]
    Npm,
}

impl Ecosystem {
    pub const ALL: [Self; 4] = [Self::Debian, Self::Ubuntu, Self::PyPI, Self::Npm];

    /// OSV's name for it.
    pub fn name(self) -> String {
        sandcast_core::support::json::word(&self)
    }

    /// The ecosystem of a release such as `Debian:12`.
    pub fn of(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| name.split(':').next() == Some(&known.name()))
    }

    /// The part of `version` that counts against `bound`. As in PEP 440, `2.6.0+cpu` is `2.6.0` to a bound that has no
    /// local label itself.
    pub fn as_seen_by<'a>(self, version: &'a str, bound: &str) -> &'a str {
        match version.split_once('+') {
            Some((public, _)) if self == Self::PyPI && !bound.contains('+') => public,
            _ => version,
        }
    }

    /// Orders two versions by this ecosystem's rules. Gives `None` if either is no version there.
    pub fn compare(self, one: &str, other: &str) -> Option<Ordering> {
        let npm = |text: &str| semver::Version::parse(text.trim_start_matches(['v', '='])).ok();
        match self {
            Self::Debian | Self::Ubuntu => debian(one, other),
            Self::PyPI => Some(one.parse::<pep440_rs::Version>().ok()?.cmp(&other.parse().ok()?)),
            Self::Npm => Some(npm(one)?.cmp_precedence(&npm(other)?)),
        }
    }
}

/// The epoch, the upstream version and the revision. Each may be empty.
pub fn debian_parts(version: &str) -> [&str; 3] {
    let (epoch, rest) = version.split_once(':').unwrap_or(("", version));
    let (upstream, revision) = rest.rsplit_once('-').unwrap_or((rest, ""));
    [epoch, upstream, revision]
}

/// Orders two versions as section 5.6.12 of Debian's policy says. Numbers may be of any length.
fn debian(one: &str, other: &str) -> Option<Ordering> {
    let is_sound = |[epoch, upstream, _]: &[&str; 3]| {
        epoch.bytes().all(|byte| byte.is_ascii_digit()) && !upstream.is_empty() && !upstream.contains(' ')
    };
    let [one, other] = [one, other].map(|version| Some(debian_parts(version)).filter(is_sound));
    Some(
        one?.into_iter()
            .zip(other?)
            .map(|(one, other)| debian_part(one, other))
            .fold(Ordering::Equal, Ordering::then),
    )
}

fn debian_part<'a>(mut one: &'a str, mut other: &'a str) -> Ordering {
    fn take<'b>(text: &mut &'b str, digits: bool) -> &'b str {
        let (taken, rest) =
            text.split_at(text.find(|c: char| c.is_ascii_digit() != digits).unwrap_or(text.len()));
        *text = rest;
        taken
    }
    // A tilde comes before the end, and letters come before all else.
    let weights = |text: &str| {
        let weight = |byte: u8| {
            if byte == b'~' { -1 } else { i32::from(byte) + if byte.is_ascii_alphabetic() { 0 } else { 256 } }
        };
        Vec::from_iter(text.bytes().map(weight).chain([0]))
    };
    let mut order = Ordering::Equal;
    while order.is_eq() && !(one.is_empty() && other.is_empty()) {
        let [first, second] = [&mut one, &mut other].map(|text| {
            let words = weights(take(text, false));
            let number = take(text, true).trim_start_matches('0');
            (words, number.len(), number)
        });
        order = first.cmp(&second);
    }
    order
}

/// A range of versions, such as `>=3,<3.0.17`. Each bound has the outcomes of a comparison that it admits.
#[derive(Debug, Clone)]
pub struct Bounds(Vec<(String, &'static [Ordering])>);

impl Bounds {
    /// Reads bounds that have commas between them.
    pub fn parse(text: &str) -> Option<Self> {
        use Ordering::{Equal, Greater, Less};
        let signs: [(&str, &[Ordering]); 4] =
            [("<=", &[Less, Equal]), (">=", &[Greater, Equal]), ("<", &[Less]), (">", &[Greater])];
        let bound = |clause: &str| {
            signs.into_iter().find_map(|(sign, admitted)| {
                Some((clause.trim().strip_prefix(sign)?.trim().to_owned(), admitted))
            })
        };
        let bounds: Vec<_> = text.split(',').map(bound).collect::<Option<_>>()?;
        bounds
            .iter()
            .all(|(bound, _)| {
                bound.starts_with(|c: char| c.is_ascii_digit()) && !bound.contains(['*', ' ', '<', '>'])
            })
            .then_some(Self(bounds))
    }

    /// Whether a version is within the bounds. A bound with no epoch is compared with the version after its own.
    /// Debian's order also serves for what another cannot read.
    pub fn admit(&self, ecosystem: Option<Ecosystem>, version: &str) -> bool {
        self.0.iter().all(|(bound, admitted)| {
            let version =
                version.split_once(':').filter(|_| !bound.contains(':')).map_or(version, |(_, rest)| rest);
            let order = ecosystem
                .and_then(|ecosystem| ecosystem.compare(version, bound))
                .or_else(|| debian(version, bound));
            order.is_none_or(|order| admitted.contains(&order))
        })
    }
}
