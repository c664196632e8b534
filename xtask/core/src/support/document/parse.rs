//! The two syntaxes, each turned into a [`Node`].

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, ast};
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Data, Span};
use crate::support::{Diagnostic, Failure, Node, Result, Source, problem};

/// JSON with comments and trailing commas, and none of the parser's other leniencies.
pub const JSON_OPTIONS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

const MAX_DEPTH: usize = 32;
const MAX_VALUES: usize = 50_000;

/// Whether a file is read as TOML, and not as JSON.
pub fn is_toml(file_name: &str) -> bool {
    file_name.to_ascii_lowercase().ends_with(".toml")
}

/// Parses TOML if the name ends in `.toml`, and JSON otherwise.
pub fn parse(source: &Arc<Source>, problems: &mut Vec<Diagnostic>) -> Result<Node> {
    let mut reader = Reader { source, problems, values: 0 };
    if is_toml(&source.name) {
        let table = DeTable::parse(&source.text)
            .map_err(|error| reader.syntax("TOML", error.message(), error.span().unwrap_or_default()))?;
        return reader.toml(&Spanned::new(table.span(), DeValue::Table(table.into_inner())), 0);
    }
    let parsed = jsonc_parser::parse_to_ast(&source.text, &CollectOptions::default(), &JSON_OPTIONS)
        .map_err(|error| {
            reader.syntax("JSON", &error.kind().to_string(), error.range().start..error.range().end)
        })?;
    let root = parsed.value.ok_or_else(|| reader.syntax("JSON", "the file is empty", 0..0))?;
    reader.json(&root, 0)
}

struct Reader<'a> {
    source: &'a Arc<Source>,
    problems: &'a mut Vec<Diagnostic>,
    values: usize,
}

impl Reader<'_> {
    fn json(&mut self, value: &ast::Value, depth: usize) -> Result<Node> {
        let span = self.span(value.start()..value.end(), depth)?;
        let data = match value {
            ast::Value::StringLit(text) => Data::Scalar(text.value.as_ref().into()),
            ast::Value::NumberLit(number) => {
                Data::Scalar(self.number(number.value.parse::<Value>().ok(), &span)?)
            }
            ast::Value::BooleanLit(flag) => Data::Scalar(flag.value.into()),
            ast::Value::NullKeyword(_) => Data::Scalar(Value::Null),
            ast::Value::Array(list) => Data::List(
                list.elements.iter().map(|item| self.json(item, depth + 1)).collect::<Result<_>>()?,
            ),
            ast::Value::Object(object) => {
                let mut table = BTreeMap::new();
                for member in &object.properties {
                    let key = member.name.as_str();
                    let key_span = self.span(member.name.start()..member.name.end(), depth)?;
                    let entry = (key_span.clone(), self.json(&member.value, depth + 1)?);
                    if let Some((first, _)) = table.insert(key.to_owned(), entry) {
                        let hint = format!("it also stands at {}; join the two", first.locate());
                        let problem = problem!(Conflict, "the key `{key}` is written twice");
                        self.problems.push(problem.at(key_span.locate()).hint(hint));
                    }
                }
                Data::Table(table)
            }
        };
        Ok(Node { data, span })
    }

    fn toml(&mut self, value: &Spanned<DeValue>, depth: usize) -> Result<Node> {
        let span = self.span(value.span(), depth)?;
        let data = match value.get_ref() {
            DeValue::String(text) => Data::Scalar(text.as_ref().into()),
            DeValue::Integer(number) => {
                Data::Scalar(self.number(i64::from_str_radix(number.as_str(), number.radix()).ok(), &span)?)
            }
            DeValue::Float(number) => Data::Scalar(self.number(number.as_str().parse::<f64>().ok(), &span)?),
            DeValue::Boolean(flag) => Data::Scalar((*flag).into()),
            DeValue::Datetime(time) => Data::Scalar(time.to_string().into()),
            DeValue::Array(items) => {
                Data::List(items.iter().map(|item| self.toml(item, depth + 1)).collect::<Result<_>>()?)
            }
            DeValue::Table(members) => {
                let mut table = BTreeMap::new();
                for (key, member) in members {
                    let entry = (self.span(key.span(), depth)?, self.toml(member, depth + 1)?);
                    table.insert(key.get_ref().to_string(), entry);
                }
                Data::Table(table)
            }
        };
        Ok(Node { data, span })
    }

    fn number(&self, number: Option<impl Into<Value>>, span: &Span) -> Result<Value> {
        number.map(Into::into).filter(Value::is_number).ok_or_else(|| {
            let problem = problem!(InvalidValue, "this number is out of range");
            problem.at(span.locate()).hint("use a smaller one").invalid()
        })
    }

    fn span(&mut self, range: Range<usize>, depth: usize) -> Result<Span> {
        let span = Span { source: self.source.clone(), range };
        if depth > MAX_DEPTH {
            let problem = problem!(Limit, "nested more than {MAX_DEPTH} levels deep");
            return Err(problem.at(span.locate()).hint("no key takes values this deep").invalid());
        }
        self.values += 1;
        if self.values > MAX_VALUES {
            let problem = problem!(Limit, "more than {MAX_VALUES} keys and values");
            let hint = "check that this is the file that you meant";
            return Err(problem.at(span.locate()).hint(hint).invalid());
        }
        Ok(span)
    }

    fn syntax(&self, format: &str, message: &str, range: Range<usize>) -> Failure {
        let hint =
            "a `.toml` file is read as TOML, any other as JSON with comments and trailing commas allowed";
        problem!(Syntax, "not valid {format}: {message}").at(self.source.locate(range)).hint(hint).invalid()
    }
}
