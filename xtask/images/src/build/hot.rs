//! Recording the files that a class reads first, which a lazy image keeps together.

use std::collections::HashSet;

use sandcast_core::host::files;
use sandcast_core::manifest::{Check, formats};
use sandcast_core::oci::paths;
use sandcast_core::support::{Code, Result, quote};

use super::{BuildOptions, Job};
use crate::image::layers::outline;
use crate::image::{Context, Image};
use crate::layer::Tree;

/// The runtime reads these before any command does.
const ALWAYS: [&str; 2] = ["/etc/passwd", "/etc/group"];

/// Records the files that a class's checks and typical commands open. Gives the list's path, and how many files it
/// has.
pub fn record(context: &Context, name: &str, options: &BuildOptions) -> Result<(String, usize)> {
    let project = context.project()?;
    let class = project.class(name)?;
    let built = Job { context, project: &project, class: &class, options }.tagged()?;
    let flags = Vec::from_iter(["--user=0"].into_iter().chain(options.network.flag()));
    let container = context.engine.start_idle(built.image.id.as_str(), &flags)?;
    let in_shell = |check: &Check| quote::words(&check.as_root().arguments(&built.image.config.config.shell));
    let commands = ["true".to_owned()]
        .into_iter()
        .chain(class.manifest.checks.iter().map(in_shell))
        .chain(class.manifest.typical.clone());
    let watch = ["perl", "-e", include_str!("hot.pl"), "--"].map(str::to_owned);
    let output = container.exec(&Vec::from_iter(watch.into_iter().chain(commands))).output()?;
    if !output.succeeded {
        let problem =
            output.failure(Code::CheckFailed, "recording the hot files").at(class.locate("typical"));
        return Err(problem
            .hint("each of `typical` must succeed, and the image needs `perl`, as Debian and Ubuntu have it")
            .refused());
    }
    // What the commands made themselves has another name each time.
    let tree = Tree::default()
        .with(&Image::from_engine(&context.engine, name, built.image.clone()).unpack(0, outline)?.0)?;
    let mut seen = HashSet::new();
    let hot = ALWAYS
        .into_iter()
        .chain(output.stdout.lines())
        .filter(|path| tree.files.contains_key(&paths::clean(path)) && seen.insert(*path));
    let hot = Vec::from_iter(hot);
    let path = formats::hot_path(name);
    let text = format!(
        "# What `{name}` reads first, in order. To record it again: sandcast hot {name}\n{}\n",
        hot.join("\n")
    );
    files::write(&project.root.join(&path), text).map(|()| (path, hot.len()))
}
