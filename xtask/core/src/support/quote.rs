//! Users' text, made safe for each of the four ways in which a Dockerfile reads text.

use super::json;

/// Quotes text as one word for the shell. Validation has refused line breaks wherever this is used.
pub fn shell(text: &str) -> String {
    // Not shlex: it also quotes `=`, `@` and `,`, which would put quotes around every version.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-+=@%:,./".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// A command line that a shell splits into exactly these.
pub fn words<T: AsRef<str>>(words: &[T]) -> String {
    Vec::from_iter(words.iter().map(|word| shell(word.as_ref()))).join(" ")
}

/// A value of `ENV`, `LABEL` or `WORKDIR`, in which the builder itself expands `$`.
pub fn value(text: &str) -> String {
    if is_bare(text) { text.to_owned() } else { format!("\"{}\"", within_quotes(text)) }
}

/// Escapes text that will stand between double quotes in a Dockerfile.
pub fn within_quotes(text: &str) -> String {
    escape(text, "\\\"$")
}

/// The exec form of `RUN`, `CMD` and `ENTRYPOINT`, in which nothing is expanded.
pub fn exec<T: AsRef<str>>(words: &[T]) -> String {
    let words: Vec<String> = words.iter().map(|word| json::compact(word.as_ref())).collect();
    format!("[{}]", words.join(", "))
}

/// The paths of `VOLUME`, which are expanded even in exec form.
pub fn paths<T: AsRef<str>>(paths: &[T]) -> String {
    exec(&paths.iter().map(|path| escape(path.as_ref(), "\\\"'$")).collect::<Vec<_>>())
}

/// The two paths of `COPY`, of which the first is also a pattern.
pub fn copy(source: &str, destination: &str) -> String {
    if is_bare(source) && is_bare(destination) && !source.starts_with('-') {
        return format!("{source} {destination}");
    }
    let literal: String =
        source.chars().map(|c| if "*?[".contains(c) { format!("[{c}]") } else { c.into() }).collect();
    // The builder takes a source that starts with `<<` for a heredoc, even in this form.
    let literal = if literal.starts_with("<<") { format!("./{literal}") } else { literal };
    paths(&[&literal, destination])
}

/// A `printf` that prints exactly `text`, with one of its lines to a line of the Dockerfile.
pub fn printf(text: &str) -> String {
    let is_printable = !text.contains(|c: char| c.is_control() && c != '\n' && c != '\t');
    let (format, lines): (_, Vec<String>) = match text.strip_suffix('\n') {
        Some(lines) if is_printable => (r"'%s\n'", lines.split('\n').map(shell).collect()),
        _ => ("%b", text.split_inclusive('\n').map(|line| shell(&octal_escaped(line))).collect()),
    };
    match &lines[..] {
        [] => "printf ''".to_owned(),
        [line] => format!("printf {format} {line}"),
        _ => list(&format!("printf {format}"), lines),
    }
}

fn octal_escaped(line: &str) -> String {
    let escaped = line.chars().map(|c| match c {
        '\\' => r"\\".to_owned(),
        '\n' => r"\n".to_owned(),
        _ if c.is_ascii_control() => format!("\\0{:03o}", c as u32),
        _ => c.into(),
    });
    escaped.collect()
}

fn is_bare(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-+@:,./".contains(c))
}

fn escape(text: &str, special: &str) -> String {
    text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
}

/// The owner as `chown` takes it. A user alone brings their own group, as with `COPY --chown`.
pub fn owner(owner: &str) -> String {
    shell(&match owner {
        _ if owner.contains(':') => owner.to_owned(),
        _ if owner.parse::<u32>().is_ok() => format!("{owner}:{owner}"),
        _ => format!("{owner}:"),
    })
}

/// Writes a command with one argument to a line, so that adding one is a one-line diff.
pub fn list(command: &str, arguments: impl IntoIterator<Item = String>) -> String {
    arguments.into_iter().fold(command.to_owned(), |text, argument| format!("{text} \\\n      {argument}"))
}
