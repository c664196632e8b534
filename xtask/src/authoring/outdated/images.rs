//! Newer tags of a base and of copied images, and tags that now name another digest than the one that is held.

use sandcast_core::manifest::{Class, PinnedImage};
use sandcast_core::oci::Reference;
use sandcast_core::support::{Result, problem};
use sandcast_images::image::{Context, parse_reference};

use super::{Asked, Edit, Newer};

pub fn ask(context: &Context, class: &Class) -> Vec<Asked> {
    let lock = class.lock.as_ref();
    let base = match class.parent {
        Some(_) => None,
        None => Some(("base", "from".to_owned(), class.base(), lock.map(|lock| &lock.base))),
    };
    let copies = class.manifest.copies.iter().enumerate().map(|(index, copy)| {
        (
            "image",
            format!("copies/{index}/image"),
            copy.image.as_str(),
            lock.and_then(|lock| lock.images.get(&copy.image)),
        )
    });
    let mut asked = Vec::new();
    for (kind, at, text, pinned) in base.into_iter().chain(copies) {
        let Some(reference) = Reference::parse(text) else { continue };
        let current = reference.tag.clone().unwrap_or(reference.selector().to_owned());
        asked.push(Asked { kind, name: reference.name, current, newer: newer(context, at, text, pinned) });
    }
    asked
}

fn newer(context: &Context, at: String, text: &str, pinned: Option<&PinnedImage>) -> Result<Option<Newer>> {
    let reference = parse_reference(text)?;
    let Some(tag) = &reference.tag else {
        return Err(problem!(Unresolved, "it has only a digest, which has no successor").outside());
    };
    let repository = context.source(&reference);
    let tags = repository.tags()?;
    let newest = newest_like(tag, &tags).unwrap_or(tag);
    let locked = pinned.filter(|pinned| !pinned.is_local).map(|pinned| &pinned.digest);
    let held = reference.digest.as_ref().or(locked);
    let digest = held.map(|_| repository.manifest(newest)).transpose()?.map(|manifest| manifest.digest);
    let version = match &digest {
        _ if newest != tag => newest.to_owned(),
        Some(digest) if Some(digest) != held => format!("{tag}, now {}", digest.short()),
        _ => return Ok(None),
    };
    let moved = Reference {
        tag: Some(newest.to_owned()),
        digest: reference.digest.as_ref().and(digest),
        ..reference.clone()
    };
    let edit = if moved == reference { None } else { Some(Edit::Text(at, moved.to_string())) };
    Ok(Some(Newer { version, edit }))
}

/// The highest tag that differs from this one only in the numbers that it starts with, if that is higher.
fn newest_like<'a>(tag: &str, tags: &'a [String]) -> Option<&'a str> {
    let (own, variant) = numbers_of(tag)?;
    let is_like = |numbers: &[u64], its: &str| {
        // A date or a build's number is no successor of a version.
        its == variant && numbers.len() == own.len() && (numbers[0] < 1000) == (own[0] < 1000)
    };
    let ranked = tags.iter().filter_map(|other| Some((numbers_of(other)?, other.as_str())));
    let newer = ranked.filter(|((numbers, its), other)| {
        is_like(numbers, its) && *numbers > own && other.starts_with('v') == tag.starts_with('v')
    });
    newer.max().map(|(_, tag)| tag)
}

/// Splits a tag into its numbers and the rest. `3.12-slim` has 3 and 12, and then `-slim`.
fn numbers_of(tag: &str) -> Option<(Vec<u64>, &str)> {
    let tag = tag.strip_prefix('v').unwrap_or(tag);
    let (numbers, variant) =
        tag.split_at(tag.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(tag.len()));
    Some((numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?, variant))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_newer_tag_is_of_the_same_variant_and_precision() {
        let tags = [
            "12",
            "13",
            "20260101",
            "13-slim",
            "13.1-slim",
            "14-rc1",
            "9.1.0",
            "10.0.0",
            "v11.0.0",
            "trixie",
        ]
        .map(String::from);
        let newest = ["12", "12-slim", "9.1.0", "13", "bookworm"].map(|tag| super::newest_like(tag, &tags));
        assert_eq!(newest, [Some("13"), Some("13-slim"), Some("10.0.0"), None, None]);
    }
}
