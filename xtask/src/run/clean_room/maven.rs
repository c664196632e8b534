//! Java: each `pom.xml`. Maven has no lock, so every version must be exact where it is written.

use roxmltree::{Document, Node};
use sandcast_core::support::{Location, Result, Source, problem};

use super::{Declared, Files};

/// Maven's own `go-offline` misses what the test runner fetches once it starts. So the tests are started, with `true`
/// for a JVM. Whatever fails here, but for a download, fails again with no network and is reported then.
const FETCH: &str = "mkdir -p /tmp/no-jvm/bin && ln -s /bin/true /tmp/no-jvm/bin/java \
    && mvn --batch-mode --no-transfer-progress --fail-never test -Djvm=/tmp/no-jvm/bin/java -DforkCount=1 2>&1 \
    | awk '/Could not transfer|transfer failed/ { print; failed = 1 } END { exit failed }'";

pub fn read(files: &Files, declared: &mut Declared) -> Result<()> {
    let Some(top) = files.get("pom.xml")? else { return Ok(()) };
    let poms = if top.text.contains("<modules>") { files.named("pom.xml")? } else { vec![top] };
    let parsed = poms.iter().map(|file| parse(file)).collect::<Result<Vec<_>>>()?;
    let projects = Vec::from_iter(parsed.iter().map(Document::root_element));
    for (file, project) in poms.iter().zip(&projects) {
        for used in project
            .descendants()
            .filter(|node| ["dependency", "plugin", "parent"].contains(&node.tag_name().name()))
        {
            let group = text(used, "groupId").unwrap_or("org.apache.maven.plugins");
            let artifact = text(used, "artifactId").unwrap_or_default();
            if projects.iter().any(|own| text(*own, "artifactId") == Some(artifact)) {
                continue;
            }
            let is_managed = used.ancestors().any(|above| above.has_tag_name("dependencyManagement"));
            if used.has_tag_name("dependency") && !is_managed {
                declared.names.push(format!("{group}:{artifact}"));
            }
            let Some(written) = child(used, "version") else { continue };
            let version = written.text().unwrap_or_default().trim();
            let property = version.strip_prefix("${").and_then(|name| {
                [project]
                    .into_iter()
                    .chain(&projects)
                    .find_map(|one| text(child(*one, "properties")?, name.strip_suffix('}')?))
            });
            let version = property.unwrap_or(version);
            if ["LATEST", "RELEASE"].contains(&version)
                || version.contains(',')
                || version.ends_with("-SNAPSHOT")
            {
                let problem = problem!(
                    FloatingDependency,
                    "`{group}:{artifact}` is `{version}`, which is no exact version"
                );
                declared
                    .floating
                    .push(problem.at(file.locate(written.range())).hint("write one released version"));
            }
        }
    }
    declared.require("mvn", "maven");
    declared.install.push(FETCH.into());
    declared.tests.push("mvn --batch-mode --offline test".into());
    declared.listings.push("find ~/.m2 -name '*.jar'".into());
    Ok(())
}

fn parse(file: &Source) -> Result<Document<'_>> {
    Document::parse(&file.text).map_err(|error| {
        let problem = problem!(Syntax, "{} is not XML that can be read", file.name)
            .at(Location::new(&file.name, error.pos().row as usize));
        problem.because(error).hint("`mvn validate` says more").invalid()
    })
}

fn child<'a>(parent: Node<'a, 'a>, name: &str) -> Option<Node<'a, 'a>> {
    parent.children().find(|node| node.has_tag_name(name))
}

fn text<'a>(parent: Node<'a, 'a>, name: &str) -> Option<&'a str> {
    child(parent, name)?.text().map(str::trim)
}
