//! The flags by which `records list` and `records export` choose runs.

use sandcast_core::manifest::requirement::split_npm;
use sandcast_images::advisories::Advisories;
use sandcast_images::inventory::audit::version::Bounds;

use crate::run::records::Filter;
use crate::store::{Query, Versions};

#[derive(clap::Args)]
pub struct FilterFlags {
    /// Runs of this owner
    #[arg(long)]
    owner: Option<String>,
    /// Runs of this task
    #[arg(long)]
    task: Option<String>,
    /// A reference as it was given, a class, or the start of a digest
    #[arg(long)]
    image: Option<String>,
    /// Runs that started with this package or source: NAME, NAME=VERSION, or a range such as 'openssl<3.0.17'
    #[arg(long, value_parser = parse_package)]
    package: Option<(String, Versions)>,
    /// Runs that were exposed to this advisory, by any of its names
    #[arg(long, value_name = "ID")]
    advisory: Option<String>,
    /// Runs since a time such as 2026-12-01 or 2026-12-01T15:00 (UTC), or of the last while, such as 30d
    #[arg(long, value_name = "DATE|DURATION", value_parser = parse_since)]
    since: Option<String>,
    #[command(flatten)]
    advisories: Advisories,
}

impl FilterFlags {
    pub fn filter(&self) -> Filter<'_> {
        let query = Query {
            owner: self.owner.clone(),
            task: self.task.clone(),
            image: self.image.clone(),
            since: self.since.clone(),
            starts: None,
        };
        Filter {
            query,
            package: self.package.clone(),
            advisory: self.advisory.clone(),
            advisories: &self.advisories,
        }
    }
}

fn parse_package(text: &str) -> Result<(String, Versions), &'static str> {
    let why = "it takes one name, with one version or a range such as 'openssl>=3,<3.0.17', and no pattern";
    if let Some((name, range)) = text.find(['<', '>']).map(|at| text.split_at(at)) {
        return Ok((name.trim().to_owned(), Versions::Within(Bounds::parse(range).ok_or(why)?)));
    }
    let (name, version) = text
        .split_once('=')
        .map_or(split_npm(text), |(name, version)| (name, Some(version.trim_start_matches('='))));
    let versions = version.map_or(Versions::Any, |version| Versions::Exactly(version.into()));
    if text.contains(['*', '?', '^']) { Err(why) } else { Ok((name.to_owned(), versions)) }
}

fn parse_since(text: &str) -> Result<String, &'static str> {
    let in_utc = || jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok();
    let by_date = || text.parse().ok().or_else(in_utc).map(|time: jiff::Timestamp| format!("{time:.3}"));
    let by_age = sandcast_core::support::units::parse_duration(text).ok().map(sandcast_core::host::time_ago);
    by_age.or_else(by_date).ok_or("write a date such as 2026-12-01, or a duration such as 30d")
}
