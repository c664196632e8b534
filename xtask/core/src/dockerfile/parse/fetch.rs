//! What a call of curl or wget fetches, and where the bytes go.

use super::Word;
use super::arguments::Arguments;
use super::calls::program_of;
use super::shell::Command;
use crate::manifest::url_file_name;

const CURL_VALUED: &str = "-o --output --output-dir -H --header -A --user-agent -u --user -X --request -d --data \
    --data-raw --data-binary --data-urlencode --json -F --form -T --upload-file -e --referer -b --cookie -c \
    --cookie-jar -x --proxy --noproxy -m --max-time --connect-timeout --retry --retry-delay --retry-max-time --proto \
    --proto-redir --proto-default --cacert --capath -E --cert --key -w --write-out -K --config -C --continue-at -r \
    --range -D --dump-header --max-redirs --limit-rate --resolve --url -y --speed-time -Y --speed-limit -z --ciphers \
    --max-filesize --unix-socket --netrc-file --tls-max --interface";

const WGET_VALUED: &str = "-O --output-document -P --directory-prefix -o --output-file -a --append-output -t --tries \
    -T --timeout -w --wait --waitretry -U --user-agent --header --user --password -e --execute -i --input-file \
    --progress --ca-certificate --secure-protocol --limit-rate --post-data --post-file --method --referer \
    --read-timeout --connect-timeout --max-redirect -l --level -A -R";

/// One download by curl or wget.
#[derive(Debug)]
pub struct Fetch {
    pub url: Word,
    /// None for standard output.
    pub file: Option<String>,
    /// Whether it sends headers or credentials, so that the URL alone would not do.
    pub has_headers: bool,
}

/// The downloads that a command makes.
pub fn recognize(command: &Command) -> Vec<Fetch> {
    let rest = command.words.get(1..).unwrap_or_default();
    let (is_curl, arguments) = match program_of(&command.words) {
        "curl" => (true, Arguments::parse(rest, CURL_VALUED)),
        "wget" => (false, Arguments::parse(rest, WGET_VALUED)),
        _ => return Vec::new(),
    };
    if arguments.has(if is_curl {
        "-I --head -V --version -h --help"
    } else {
        "--spider -V --version --help"
    }) {
        return Vec::new();
    }
    let mut outputs = arguments.values(if is_curl { "-o --output" } else { "-O --output-document" });
    let keeps_name = !is_curl || arguments.has("-O --remote-name --remote-name-all");
    let folder = arguments.value(if is_curl { "--output-dir" } else { "-P --directory-prefix" });
    let has_headers = arguments.has("-H --header -u --user --password -b --cookie");

    let urls = arguments.operands.iter().chain(arguments.values("--url"));
    let fetches = urls.filter(|url| !url.text.starts_with("file:")).map(|url| {
        let file = match outputs.next().map(|word| word.text.as_str()) {
            Some("-" | "/dev/stdout") => None,
            Some(file) => Some(file.to_owned()),
            None => keeps_name.then(|| url_file_name(&url.text).to_owned()),
        };
        let file = file.map(|file| {
            folder.map_or(file.clone(), |folder| format!("{}/{file}", folder.text.trim_end_matches('/')))
        });
        let redirected = || command.output().map(|redirect| redirect.target.text.clone());
        Fetch { url: url.clone(), file: file.or_else(redirected), has_headers }
    });
    fetches.filter(|fetch| fetch.file.as_deref() != Some("/dev/null")).collect()
}
