use super::outcome::Outcome;
use crate::manifest::edit::{Edit, edit};
use crate::project::context::Context;
use crate::project::edit::Editable;
use crate::support::diagnostic::{Code, Diagnostic, Result};

/// Remove entries, and render again
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast remove sandbox apt ripgrep")]
pub struct Remove {
    /// A class, or an overlay or a group by its path, which ends in .json or .toml
    #[arg(value_name = "CLASS|FILE")]
    target: String,
    #[arg(value_enum)]
    kind: Kind,
    /// Without versions; for a file or a copy, its path
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Apt,
    Npm,
    Pip,
    Binary,
    AptSource,
    User,
    File,
    Copy,
    Include,
}

impl Remove {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let key = match self.kind {
            Kind::Apt => "apt",
            Kind::Npm => "npm",
            Kind::Pip => "pip",
            Kind::Binary => "binaries",
            Kind::AptSource => "aptSources",
            Kind::User => "users",
            Kind::File => "files",
            Kind::Copy => "copies",
            Kind::Include => "include",
        };
        let mut file = Editable::open(context, &self.target)?;
        for name in &self.names {
            file.position(key, name)?.ok_or_else(|| {
                let problem =
                    Diagnostic::new(Code::Usage, format!("`{key}` in {} has no `{name}`", file.source.name));
                problem
                    .hint("check the name; if a group brings it, give that group's file as the target")
                    .invalid()
            })?;
            let lists = if key == "apt" { &["apt", "recommends"][..] } else { &[key] };
            for list in lists {
                while let Some((index, _)) = file.position(list, name)? {
                    file.source = edit(&file.source, list, &Edit::Remove(index))?;
                }
            }
        }
        file.save(self.names.iter().map(|name| format!("removed {name} from {key}")).collect())
    }
}
