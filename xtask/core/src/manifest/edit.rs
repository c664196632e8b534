//! Changes to a manifest's text that keep its comments, its order and its way of being saved.

use std::sync::Arc;

use jsonc_parser::cst::{CstArray, CstInputValue, CstObject, CstRootNode};
use serde_json::Value;
use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Item};

use crate::support::document::{self, JSON_OPTIONS, is_toml};
use crate::support::{Node, Result, Source, problem, usage};

/// The order in which the keys of an entry read best.
const KEY_ORDER: [&str; 9] =
    ["name", "package", "version", "url", "keyring", "sha256", "source", "member", "path"];

/// One change to a list in a manifest.
pub enum Edit {
    Append(Value),
    Replace(usize, Value),
    Remove(usize),
}

/// Applies an edit to the list under `key`, which is made if it is missing.
pub fn edit(source: &Arc<Source>, key: &str, edit: &Edit) -> Result<Arc<Source>> {
    document::parse(source, &mut Vec::new())?;
    let edited = if is_toml(&source.name) {
        edit_toml(&source.text, key, edit)
    } else {
        edit_json(&source.text, key, edit)
    };
    edited.map(|text| source.with_text(&text)).ok_or_else(|| {
        let problem = problem!(InvalidValue, "`{key}` is not a list");
        problem.at(source.locate(0..0)).hint("mend the file first").invalid()
    })
}

/// Replaces an image wherever `from` or `copies` names it.
pub fn replace_image(source: &Arc<Source>, old: &str, new: &str) -> Result<Arc<Source>> {
    let tree = document::parse(source, &mut Vec::new())?;
    let copied = tree.get("copies").into_iter().flat_map(Node::items).filter_map(|copy| copy.get("image"));
    let named = tree.get("from").into_iter().chain(copied).filter(|node| node.as_str() == Some(old));
    let mut places: Vec<_> = named.map(|node| node.span.range.clone()).collect();
    if places.is_empty() {
        let hint = "write the image as the file has it";
        return Err(usage(format!("{} does not name `{old}`", source.name), hint));
    }
    places.sort_by_key(|place| std::cmp::Reverse(place.start));
    let mut text = source.text.clone();
    places.into_iter().for_each(|place| text.replace_range(place, &format!("\"{new}\"")));
    Ok(source.with_text(&text))
}

fn edit_json(text: &str, key: &str, edit: &Edit) -> Option<String> {
    let root = CstRootNode::parse(text, &JSON_OPTIONS).ok()?;
    let list: CstArray = root.object_value()?.array_value_or_create(key)?;
    match edit {
        Edit::Append(value) => drop(list.append(json_input(value))),
        Edit::Replace(index, value) => {
            let old = list.elements().into_iter().nth(*index)?;
            match (old.as_string_lit(), old.as_object()) {
                (Some(string), _) => drop(string.replace_with(json_input(value))),
                (_, Some(object)) if value.is_object() => update(&object, value),
                (_, object) => drop(object?.replace_with(json_input(value))),
            }
        }
        Edit::Remove(index) => list.elements().into_iter().nth(*index)?.remove(),
    }
    Some(root.to_string())
}

/// Key by key, which keeps the comments inside it.
fn update(object: &CstObject, table: &Value) {
    for property in object.properties() {
        let name = property.name().and_then(|name| name.decoded_value().ok());
        if name.is_some_and(|name| table.get(name).is_none()) {
            property.remove();
        }
    }
    members(table).for_each(|(key, value)| set(object, key, json_input(value)));
}

/// Sets a key of a JSON object, and keeps its place and comments if it was there.
pub fn set(object: &CstObject, key: &str, value: CstInputValue) {
    match object.get(key) {
        Some(member) => member.set_value(value),
        None => drop(object.append(key, value)),
    }
}

fn json_input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(json_input).collect()),
        Value::Object(_) => CstInputValue::Object(
            members(value).map(|(key, value)| (key.clone(), json_input(value))).collect(),
        ),
    }
}

fn edit_toml(text: &str, key: &str, edit: &Edit) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;
    let fresh = || match edit {
        Edit::Append(Value::Object(_)) if key != "npm" => Item::ArrayOfTables(ArrayOfTables::new()),
        _ => toml_edit::value(Array::new()),
    };
    let table_of = |value: &Value| Some(toml_value(value).as_inline_table()?.clone().into_table());
    match (document.entry(key).or_insert_with(fresh), edit) {
        (Item::ArrayOfTables(tables), Edit::Append(value)) => {
            tables.push(table_of(value).or_else(|| table_of(&serde_json::json!({ "package": value })))?)
        }
        (Item::ArrayOfTables(tables), Edit::Replace(index, value)) => {
            let old = tables.get_mut(*index)?;
            let new = table_of(value).or_else(|| table_of(&serde_json::json!({ "package": value })))?;
            old.retain(|key, _| new.contains_key(key));
            new.into_iter().for_each(|(key, item)| old[&key] = item);
        }
        (Item::ArrayOfTables(tables), Edit::Remove(index)) => drop(tables.remove(*index)),
        (item, Edit::Append(value)) => append_toml(item.as_array_mut()?, toml_value(value)),
        (item, Edit::Replace(index, value)) => drop(item.as_array_mut()?.replace(*index, toml_value(value))),
        (item, Edit::Remove(index)) => remove_toml(item.as_array_mut()?, *index),
    }
    Some(document.to_string())
}

/// Adds an item to a TOML list. toml_edit keeps a comment that ends a line with whatever comes next, so these two move
/// it back.
fn append_toml(list: &mut Array, value: toml_edit::Value) {
    let Some((_, indent)) = list.iter().last().and_then(|last| prefix(last).rsplit_once('\n')) else {
        return list.push(value);
    };
    let indent = indent.to_owned();
    let mut after_last = list.trailing().as_str().unwrap_or_default().to_owned();
    if let Some(last) = list.iter_mut().last() {
        after_last
            .insert_str(0, last.decor().suffix().and_then(|suffix| suffix.as_str()).unwrap_or_default());
        last.decor_mut().set_suffix("");
    }
    let (comments, closing) = after_last.rsplit_once('\n').unwrap_or(("", ""));
    list.push_formatted(value.decorated(format!("{comments}\n{indent}"), ""));
    list.set_trailing(format!("\n{closing}"));
}

fn remove_toml(list: &mut Array, index: usize) {
    let removed = list.remove(index);
    let before = prefix(&removed);
    // The comments above it stay. One that ends its line goes with it, unless others share that line.
    let rejoined = |after: &str| match (before.rsplit_once('\n'), after.split_once('\n')) {
        (Some((above, _)), Some((_, below))) => format!("{above}\n{below}"),
        (None, Some(_)) => after.to_owned(),
        (_, None) => before.to_owned(),
    };
    match list.get_mut(index) {
        Some(next) => {
            let before = rejoined(prefix(next));
            next.decor_mut().set_prefix(before);
        }
        None if before.contains('\n') => {
            list.set_trailing(rejoined(list.trailing().as_str().unwrap_or_default()))
        }
        None => {}
    }
}

fn prefix(value: &toml_edit::Value) -> &str {
    value.decor().prefix().and_then(|prefix| prefix.as_str()).unwrap_or_default()
}

fn toml_value(value: &Value) -> toml_edit::Value {
    match value {
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.as_i64().unwrap_or_default().into(),
        Value::Array(items) => items.iter().map(toml_value).collect::<Array>().into(),
        Value::Object(_) => {
            members(value).map(|(key, value)| (key, toml_value(value))).collect::<InlineTable>().into()
        }
        Value::String(_) | Value::Null => value.as_str().unwrap_or_default().into(),
    }
}

fn members(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let mut members: Vec<_> = table.as_object().into_iter().flatten().collect();
    members
        .sort_by_key(|(key, _)| KEY_ORDER.iter().position(|known| known == key).unwrap_or(KEY_ORDER.len()));
    members.into_iter()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(name: &str, before: &str, change: Edit, after: &str) {
        assert_eq!(edit(&Source::new(name, before), "apt", &change).unwrap().as_saved(), after);
    }

    #[test]
    fn comments_stay_with_their_lines() {
        let two = "apt = [\n  \"a\", # one\n  \"b\", # two\n]\n";
        let three = "apt = [\n  \"a\", # one\n  \"b\", # two\n  \"c\",\n]\n";
        check("m.toml", two, Edit::Append("c".into()), three);
        check("m.toml", three, Edit::Remove(2), two);
        check("m.toml", three, Edit::Remove(1), "apt = [\n  \"a\", # one\n  \"c\",\n]\n");
        check("m.toml", "apt = [\"a\", \"b\"]\n", Edit::Remove(0), "apt = [\"b\"]\n");
        let rest = "apt = [\n  # tools\n  \"b\",\n]\n";
        check("m.toml", "apt = [\n  # tools\n  \"a\", \"b\",\n]\n", Edit::Remove(0), rest);
        check("m.toml", "apt = [\n  # tools\n  \"a\",\n  \"b\",\n]\n", Edit::Remove(0), rest);
        check(
            "m.json",
            "{\n  \"apt\": [\n    {\n      \"a\": 1, // one\n      \"b\": 2\n    }\n  ]\n}",
            Edit::Replace(0, serde_json::json!({ "a": 3, "c": 4 })),
            "{\n  \"apt\": [\n    {\n      \"a\": 3, // one\n      \"c\": 4\n    }\n  ]\n}",
        );
        let appended = "{\n  \"apt\": [\n    \"a\", // one\n    \"b\"\n  ]\n}";
        check("m.json", "{\n  \"apt\": [\n    \"a\" // one\n  ]\n}", Edit::Append("b".into()), appended);
    }

    #[test]
    fn a_windows_file_stays_one() {
        check("m.toml", "# a\r\n# b\napt = [\"a\"]\n", Edit::Remove(0), "# a\r\n# b\napt = []\n");
        let marked = |name: &str| format!("\u{feff}apt = [\"{name}\"]\r\n");
        check("m.toml", &marked("a"), Edit::Replace(0, "b".into()), &marked("b"));
    }
}
