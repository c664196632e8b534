//! `floating-base`: images named by `FROM`, `COPY --from` and `RUN --mount=from=`.

use std::collections::HashSet;

use super::{Certainty, Observation};
use crate::dockerfile::parse::scope::Scope;
use crate::dockerfile::parse::{Dockerfile, Instruction, Word};
use crate::oci::Reference;
use crate::support::Code;

pub struct Images {
    /// `--from` may name a stage that comes later.
    all_stages: HashSet<String>,
    strict: bool,
}

impl Images {
    pub fn new(file: &Dockerfile, strict: bool) -> Self {
        let froms = file.instructions.iter().filter(|instruction| instruction.keyword == "FROM");
        Self {
            all_stages: froms.filter_map(|from| Scope::new(file.escape).from(from).name).collect(),
            strict,
        }
    }

    pub fn observe(&self, instruction: &Instruction, scope: &Scope) -> Vec<Observation> {
        if instruction.keyword == "FROM" {
            let image = scope.from(instruction).image;
            return if scope.is_stage(&image.text) {
                Vec::new()
            } else {
                self.judge(&image).into_iter().collect()
            };
        }
        let named = instruction.flags.iter().filter_map(|(flag, value)| {
            let mut value = scope.expand(value);
            if flag == "mount" {
                let start = format!(",{}", value.text).find(",from=")? + "from=".len();
                value = value.skip(value.text[..start].chars().count());
                value.text.truncate(value.text.find(',').unwrap_or(value.text.len()));
                value.is_partial &= value.text.contains('$');
            }
            matches!(flag.as_str(), "from" | "mount").then_some(value)
        });
        let is_stage =
            |name: &str| self.all_stages.contains(&name.to_lowercase()) || name.parse::<usize>().is_ok();
        named.filter(|image| !is_stage(&image.text)).filter_map(|image| self.judge(&image)).collect()
    }

    fn judge(&self, image: &Word) -> Option<Observation> {
        let text = image.text.as_str();
        let floats = |why: &str, hint: &str| {
            let message = format!("`{text}` {why}");
            Observation::new(Code::FloatingBase, Certainty::Finding, image.span(), message, hint)
        };
        // A registry that is not known does not hide the tag after it.
        let visible = if image.is_partial { text.rsplit('/').next().unwrap_or(text) } else { text };
        match Reference::parse(visible) {
            _ if text == "scratch" => None,
            None if text.contains("@sha256:") && image.is_partial => None,
            None if image.is_partial => Some(Observation::unknown(Code::FloatingBase, image)),
            None => Some(floats("is not an image reference", "write `name:tag` or `name@sha256:…`")),
            Some(reference) if reference.floats() => Some(floats(
                "means whatever is `latest` on the day of the build",
                "give a tag other than `latest`, or a digest",
            )),
            Some(reference) if self.strict && reference.digest.is_none() => Some(floats(
                "has no digest, and a tag can move",
                "append `@sha256:…`; `sandcast inspect` prints it",
            )),
            Some(_) => None,
        }
    }
}
