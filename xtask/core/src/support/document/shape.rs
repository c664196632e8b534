//! Holds a tree to the JSON Schema that editors get, so that the two never disagree.
//!
//! serde stops at its first error and knows no lines. This walk reports every fault of shape and
//! cuts it out of the tree, after which serde reads what is left.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use super::Data;
use crate::support::{Code, Diagnostic, Exit, Failure, Node, Result, problem};

const WHOLE: &str = "the file";

/// The JSON Schema of a type, with no references in it.
pub fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// Removes from the tree all that the schema does not allow, with a problem for each. Fails only when nothing can be
/// kept.
pub fn conform(tree: &mut Node, schema: &Value, problems: &mut Vec<Diagnostic>) -> Result<()> {
    if keep(tree, WHOLE, schema, problems) {
        return Ok(());
    }
    Err(Failure { exit: Exit::Invalid, findings: std::mem::take(problems) })
}

/// A hint that offers the closest of `known`, or lists them all.
pub fn did_you_mean<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let likeness = |name: &str| {
        let word = word.to_lowercase();
        let name = name.to_lowercase();
        strsim::jaro_winkler(&word, &name).max(strsim::normalized_damerau_levenshtein(&word, &name) + 0.2)
    };
    match known.iter().map(|name| (likeness(name), name)).max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, name)) if score > 0.8 => format!("did you mean `{name}`?"),
        Some(_) => format!("expected one of: {}", known.join(", ")),
        None => "there is none to choose from".to_owned(),
    }
}

fn keep(node: &mut Node, name: &str, schema: &Value, problems: &mut Vec<Diagnostic>) -> bool {
    let forms = forms_of(schema);
    let location = node.span.clone();
    let mut refuse = |code, message: String, hint: String| {
        problems.push(Diagnostic::new(code, message).at(location.locate()).hint(hint));
        false
    };
    let Some(form) = forms.iter().find(|form| types_of(form).any(|kind| is_of_type(node, kind))) else {
        let mut wanted: Vec<&str> =
            forms.iter().flat_map(|form| types_of(form)).filter_map(type_in_words).collect();
        wanted.dedup();
        let is_quoted_number = node.as_str().is_some_and(|text| text.parse::<f64>().is_ok());
        let hint = match node.data {
            Data::Scalar(Value::Number(_) | Value::Bool(_)) if wanted.contains(&"a string") => {
                "put it in quotes".into()
            }
            _ if is_quoted_number && wanted.iter().any(|kind| kind.ends_with("number")) => {
                "write it without quotes".into()
            }
            Data::Scalar(Value::String(_)) if wanted == ["a list"] => "put it in `[` and `]`".into(),
            _ => description(schema),
        };
        return refuse(Code::InvalidValue, format!("{name} must be {}", wanted.join(" or ")), hint);
    };
    match &mut node.data {
        Data::Scalar(Value::String(text)) => {
            let choices = choices_of(&forms);
            choices.is_empty()
                || choices.contains(&text.as_str())
                || refuse(
                    Code::InvalidValue,
                    format!("{name} cannot be `{text}`"),
                    did_you_mean(text, choices),
                )
        }
        Data::Scalar(Value::Number(number)) => {
            let least = form["minimum"].as_f64().unwrap_or(0.0);
            let most = form["maximum"].as_f64().unwrap_or(u32::MAX.into());
            number.as_f64().is_some_and(|number| (least..=most).contains(&number))
                || refuse(
                    Code::InvalidValue,
                    format!("{name} must be from {least} to {most}"),
                    description(schema),
                )
        }
        Data::Scalar(_) => true,
        Data::List(items) => {
            let name = format!("an entry of {name}");
            items.retain_mut(|item| keep(item, &name, &form["items"], problems));
            true
        }
        Data::Table(table) => {
            let properties = &form["properties"];
            let required = strings(&form["required"]);
            for key in required.iter().filter(|key| !table.contains_key(**key)) {
                refuse(Code::MissingKey, format!("{name} has no `{key}`"), description(&properties[key]));
            }
            let had_keys = !table.is_empty();
            table.retain(|key, (key_span, value)| {
                let other_keys = Some(&form["additionalProperties"]).filter(|schema| schema.is_object());
                if let Some(schema) = properties.get(key).or(other_keys) {
                    return keep(value, &format!("`{key}`"), schema, problems);
                }
                let problem = problem!(UnknownKey, "unknown key `{key}`");
                problems.push(problem.at(key_span.locate()).hint(place_for(key, properties)));
                false
            });
            // One that is left empty would be blamed again, for what it lacks.
            let is_emptied = had_keys && table.is_empty() && name != WHOLE;
            !is_emptied && required.iter().all(|key| table.contains_key(*key))
        }
    }
}

/// A hint for a key that a table with these `properties` does not have.
fn place_for(key: &str, properties: &Value) -> String {
    let known = || properties.as_object().into_iter().flatten();
    let closest = did_you_mean(key, known().map(|(name, _)| name.as_str()));
    let has_key = |schema| forms_of(schema).iter().any(|form| form["properties"].get(key).is_some());
    match known().find(|(_, schema)| has_key(schema)) {
        Some((table, _)) => format!("the table `{table}` has such a key; here, {closest}"),
        None => closest,
    }
}

/// The alternatives that a schema allows. Ours always differ in type, so the type picks one.
fn forms_of(schema: &Value) -> Vec<&Value> {
    match schema.get("anyOf").or(schema.get("oneOf")).and_then(Value::as_array) {
        Some(alternatives) => alternatives.iter().flat_map(forms_of).collect(),
        None => vec![schema],
    }
}

fn choices_of<'a>(forms: &[&'a Value]) -> Vec<&'a str> {
    forms.iter().flat_map(|form| [strings(&form["enum"]), strings(&form["const"])].concat()).collect()
}

fn types_of(form: &Value) -> impl Iterator<Item = &str> {
    strings(&form["type"]).into_iter()
}

fn strings(one_or_many: &Value) -> Vec<&str> {
    let values = one_or_many.as_array().map_or(std::slice::from_ref(one_or_many), Vec::as_slice);
    values.iter().filter_map(Value::as_str).collect()
}

fn is_of_type(node: &Node, kind: &str) -> bool {
    match (&node.data, kind) {
        (Data::Scalar(value), "integer") => value.is_i64(),
        (Data::Scalar(Value::String(_)), "string")
        | (Data::Scalar(Value::Number(_)), "number")
        | (Data::Scalar(Value::Bool(_)), "boolean")
        | (Data::Scalar(Value::Null), "null")
        | (Data::List(_), "array")
        | (Data::Table(_), "object") => true,
        _ => false,
    }
}

fn type_in_words(kind: &str) -> Option<&'static str> {
    Some(match kind {
        "string" => "a string",
        "integer" => "a whole number",
        "number" => "a number",
        "boolean" => "true or false",
        "array" => "a list",
        "object" => "a table",
        _ => return None,
    })
}

fn description(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or("`sandcast schema` describes every key").replace('\n', " ")
}
