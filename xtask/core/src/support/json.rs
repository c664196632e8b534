//! JSON output of sandcast's own types, all of which have string keys and so cannot fail to encode.

use serde::Serialize;
use serde_json::Value;

use super::{Result, problem};

const INFALLIBLE: &str = "sandcast's types encode as JSON";

/// Encodes data as a JSON value.
pub fn value(data: &impl Serialize) -> Value {
    serde_json::to_value(data).expect(INFALLIBLE)
}

/// Encodes data as JSON on one line.
pub fn compact(data: &(impl Serialize + ?Sized)) -> String {
    serde_json::to_string(data).expect(INFALLIBLE)
}

/// Encodes data as indented JSON, with a last newline.
pub fn pretty(data: &impl Serialize) -> String {
    serde_json::to_string_pretty(data).expect(INFALLIBLE) + "\n"
}

/// Drops the members that are `null`, so that an optional one can be written in its place.
pub fn without_nulls(mut value: Value) -> Value {
    if let Some(members) = value.as_object_mut() {
        members.retain(|_, member| !member.is_null());
    }
    value
}

/// The name of an enum's variant, as JSON has it.
pub fn word(variant: &impl Serialize) -> String {
    value(variant).as_str().unwrap_or_default().to_owned()
}

/// A parsed value takes about a hundred bytes, however short its text is.
pub fn refuse_if_too_many_values(text: &[u8], name: &str) -> Result<()> {
    const MAX_VALUES: usize = 2_000_000;
    if memchr::memchr2_iter(b',', b'[', text).count() > MAX_VALUES {
        let problem = problem!(Limit, "{name} has more than {MAX_VALUES} values in one document");
        return Err(problem.hint("check that this is the file that you meant").invalid());
    }
    Ok(())
}
