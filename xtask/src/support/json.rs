//! JSON output of sandcast's own types, all of which have string keys and so cannot fail to encode.

use serde::Serialize;
use serde_json::Value;

const INFALLIBLE: &str = "sandcast's types encode as JSON";

pub fn value(data: &impl Serialize) -> Value {
    serde_json::to_value(data).expect(INFALLIBLE)
}

pub fn compact(data: &(impl Serialize + ?Sized)) -> String {
    serde_json::to_string(data).expect(INFALLIBLE)
}

/// Indented, with a last newline.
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
