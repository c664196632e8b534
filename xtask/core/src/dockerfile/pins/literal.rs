//! Text in a manifest that looks like shell, but is taken as it stands.

use crate::manifest::{Class, EnvValue};
use crate::support::{Code, Diagnostic};

/// Notes each value that looks as if it had a variable in it, since a manifest's text is never expanded.
pub fn notes(class: &Class) -> Vec<Diagnostic> {
    let note = |at: String, message: String, hint: &str| {
        Diagnostic::new(Code::LiteralText, message).at(class.locate(&at)).hint(hint)
    };
    let reads_itself = |(name, value): &(&String, &EnvValue)| matches!(value, EnvValue::Literal(text) if text.contains(&format!("${name}")) || text.contains(&format!("${{{name}}}")));
    let variables = class.manifest.env.iter().filter(reads_itself).map(|(name, _)| {
        let hint = "to extend a list, write `{ \"prepend\": \"…\" }` or `append`";
        note(format!("env/{name}"), format!("`${name}` is not expanded: text in `env` is literal"), hint)
    });
    let patterns = class.manifest.remove.iter().enumerate().filter(|(_, path)| path.contains('*')).map(
        |(index, path)| {
            let hint = "name the folder; `omit` takes patterns, for what apt installs";
            note(format!("remove/{index}"), format!("`{path}` is one path, and no pattern"), hint)
        },
    );
    variables.chain(patterns).collect()
}
