//! What a repository needs to be worked on, from its own files: a manifest, a set-up, and services.

use pep440_rs::{Version, VersionSpecifiers};
use sandcast_core::manifest::kinds::conda;
use sandcast_core::support::{Result, quote};
use serde_json::{Value, json};

use super::definition::Definition;
use crate::run::clean_room::toolchains::Toolchains;
use crate::run::clean_room::{self, Declared, Files, TOOLS, VENV};

const BASE: &str = "debian:12-slim";
/// The Python that the base's apt gives.
pub const BASE_PYTHON: [u64; 3] = [3, 11, 2];
/// The Node of a repository that names none. conda-forge's newest may have no long support.
const USUAL_NODE: &str = "=22";
const POSTGRES_CLIENTS: [&str; 12] = [
    "asyncpg",
    "github.com/jackc/pgx/v5",
    "github.com/lib/pq",
    "org.postgresql:postgresql",
    "pg",
    "pg8000",
    "postgres",
    "psycopg",
    "psycopg-binary",
    "psycopg2",
    "psycopg2-binary",
    "tokio-postgres",
];
const COMPOSE_FILES: [&str; 4] = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"];
const POSTGRES_PROGRAMS: &str = "/usr/lib/postgresql/*/bin";
const POSTGRES_DATA: &str = "/tmp/sandcast-postgres";

pub struct Needs {
    /// A manifest whose versions may still float.
    pub manifest: Value,
    /// The table `[classes.NAME.run]`.
    pub settings: Value,
    /// The repository's tools that the manifest lacks.
    pub unknown: Vec<String>,
}

impl Needs {
    pub fn of(files: &Files, name: &str, agent: &Definition) -> Result<Self> {
        let declared = clean_room::for_daily_work(files)?;
        let mut toolchains = Toolchains::of(files)?;
        for tool in &declared.tools {
            toolchains.wanted.entry(tool).or_default();
        }
        let mut needs =
            Self { manifest: starter(name, agent), settings: json!({}), unknown: toolchains.unknown };
        if toolchains.wanted.contains_key("maven") {
            toolchains.wanted.entry("openjdk").or_insert("=21".into());
        }
        for (package, range) in &toolchains.wanted {
            needs.add_toolchain(package, range);
        }
        needs.add_agent(agent);

        let mut setup = declared.install.clone();
        if needs_postgres(files, &declared)? {
            setup.push(needs.add_postgres());
        }
        if !setup.is_empty() {
            needs.settings["setup"] = setup.join(" &&\n").into();
            needs.settings["setupAllow"] = json!(["*"]);
        }
        Ok(needs)
    }

    fn add_toolchain(&mut self, package: &str, range: &str) {
        match package {
            "python" => {
                let entries = if suits_base_python(range) {
                    json!({ "apt": ["python3", "python3-pip", "python3-venv"] })
                } else {
                    json!({ "conda": [format!("python{range}"), "pip"] })
                };
                merge(&mut self.manifest, &entries);
                let env = json!({ "PYTHONPATH": "/workspace/src", "UV_PROJECT_ENVIRONMENT": VENV });
                merge(&mut self.manifest["env"], &env);
            }
            "nodejs" if range.is_empty() => self.add_toolchain(package, USUAL_NODE),
            "rust" => merge(
                &mut self.manifest,
                &json!({ "apt": ["build-essential"], "conda": [format!("rust{range}")] }),
            ),
            _ => merge(&mut self.manifest, &json!({ "conda": [format!("{package}{range}")] })),
        }
    }

    /// Where both name a toolchain, the repository's version is the one.
    fn add_agent(&mut self, agent: &Definition) {
        let mut entries = json!(agent.entries);
        if let (Some(own), Some(known)) =
            (entries["conda"].as_array().cloned(), self.manifest["conda"].as_array())
        {
            let name = |spec: &Value| conda::name(spec.as_str().unwrap_or_default()).to_owned();
            entries["conda"] =
                own.into_iter().filter(|spec| known.iter().all(|other| name(other) != name(spec))).collect();
        }
        merge(&mut self.manifest, &entries);
    }

    /// Gives the set-up's command that makes the database.
    fn add_postgres(&mut self) -> String {
        let env = json!({ "PGHOST": "localhost", "PGUSER": "postgres", "DATABASE_URL": "postgresql://postgres@localhost/postgres" });
        merge(&mut self.manifest, &json!({ "apt": ["postgresql"], "env": env }));
        // A fork or a reboot leaves the file with the server's process id behind.
        let run = format!(
            "rm -f {POSTGRES_DATA}/postmaster.pid && exec {POSTGRES_PROGRAMS}/postgres -D {POSTGRES_DATA} -k ''"
        );
        let ready = format!("{POSTGRES_PROGRAMS}/pg_isready");
        self.settings["services"] = json!([{ "name": "postgres", "run": run, "ready": ready }]);
        format!(
            "{POSTGRES_PROGRAMS}/initdb --auth=trust --username=postgres --encoding=UTF8 --no-instructions {POSTGRES_DATA}"
        )
    }
}

/// What every made manifest has. Its user is not root, since Claude Code refuses to work unattended as root.
fn starter(name: &str, agent: &Definition) -> Value {
    let installed = format!("{VENV}/bin:{TOOLS}/node_modules/.bin");
    let git = format!(
        "[user]\nname = {name}\nemail = {name}@sandcast.invalid\n[core]\nexcludesFile = /etc/gitignore\n"
    );
    let ignored: String = agent.ignore.iter().map(|pattern| format!("{pattern}\n")).collect();
    json!({
        "from": BASE,
        "compression": 1,
        "env": { "LANG": "C.UTF-8", "PATH": { "prepend": installed } },
        "apt": ["ca-certificates", "curl", "git"],
        "users": [{ "name": "agent", "uid": 1000 }],
        "files": [
            { "path": "/etc/gitconfig", "text": git },
            { "path": "/etc/gitignore", "text": format!("__pycache__/\n{ignored}") },
            // Agents run their commands in a login shell, which sets its own path.
            { "path": "/etc/profile.d/zz-setup.sh", "text": format!("PATH={}:$PATH\n", quote::shell(&installed)) },
        ],
        "config": { "user": "agent", "workdir": "/workspace" },
    })
}

fn suits_base_python(range: &str) -> bool {
    let [major, minor, _] = BASE_PYTHON;
    let allowed: Result<VersionSpecifiers, _> = range.parse();
    range == format!("={major}.{minor}")
        || allowed.is_ok_and(|allowed| allowed.contains(&Version::new(BASE_PYTHON)))
}

fn needs_postgres(files: &Files, declared: &Declared) -> Result<bool> {
    for name in COMPOSE_FILES {
        let is_its_image = |line: &str| line.trim_start().starts_with("image:") && line.contains("postgres");
        if files.get(name)?.is_some_and(|file| file.text.lines().any(is_its_image)) {
            return Ok(true);
        }
    }
    Ok(declared.names.iter().any(|name| POSTGRES_CLIENTS.contains(&name.as_str())))
}

/// Joins lists, without what they have already, and merges tables. Any other value is replaced.
fn merge(into: &mut Value, more: &Value) {
    match (into, more) {
        (Value::Array(list), Value::Array(items)) => {
            for item in items {
                if !list.contains(item) {
                    list.push(item.clone());
                }
            }
        }
        (Value::Object(table), Value::Object(keys)) => {
            for (key, value) in keys {
                merge(table.entry(key).or_insert(Value::Null), value);
            }
        }
        (into, more) => *into = more.clone(),
    }
}

#[cfg(test)]
mod tests {
    use sandcast_core::support::Source;

    use super::*;

    fn needs(given: &[(&str, &str)]) -> Needs {
        let paths: Vec<String> = given.iter().map(|(name, _)| (*name).to_owned()).collect();
        let read = |name: &str| Ok(Source::new(name, given.iter().find(|(own, _)| *own == name).unwrap().1));
        let entries = [("conda".to_owned(), json!(["nodejs=24"]))].into();
        Needs::of(
            &Files { paths: &paths, read: &read },
            "own",
            &Definition { entries, ..Definition::default() },
        )
        .unwrap()
    }

    #[test]
    fn a_repository_with_nothing_to_install_has_no_setup() {
        let needs = needs(&[("README", "")]);
        assert_eq!(needs.settings, json!({}));
        assert_eq!(needs.manifest["conda"], json!(["nodejs=24"]));
    }

    #[test]
    fn the_repositorys_versions_and_database_are_taken() {
        let needs = needs(&[
            ("package.json", r#"{"dependencies": {"pg": "8.0.0"}}"#),
            (".nvmrc", "20"),
            (".python-version", "3.13"),
        ]);
        assert_eq!(needs.manifest["conda"], json!(["nodejs=20", "python=3.13", "pip"]));
        assert_eq!(needs.settings["services"][0]["name"], "postgres");
        assert!(needs.settings["setup"].as_str().unwrap().starts_with("npm install"));
    }

    #[test]
    fn the_bases_python_serves_where_it_is_allowed() {
        let suits = ["", "=3.11", ">=3.9", ">=3.12", "=3.11.9", "=3.10"].map(suits_base_python);
        assert_eq!(suits, [true, true, true, false, false, false]);
    }
}
