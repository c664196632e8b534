//! Downloading a file that a manifest or a lock names.

use std::io::Read;

use sandcast_core::host::terminal;
use sandcast_core::support::{Failure, Result, problem, usage};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use ureq::Body;
use ureq::http::Response;
use url::Url;

use crate::engine::secrets::Given;
use crate::image::registry::http;

/// Downloads a file into memory.
pub fn bytes(url: &str, secrets: &[Given]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(url, secrets)?.read_to_end(&mut bytes).map_err(|error| unfetched(url, error))?;
    Ok(bytes)
}

/// Starts a download, with the login that a build secret has for its host.
pub fn open(url: &str, secrets: &[Given]) -> Result<impl Read + use<>> {
    terminal::progress("Fetching", without_query(plain(url)?.as_str()));
    let response = get(url, secrets, 10)?;
    if !response.status().is_success() {
        return Err(unfetched(url, ureq::Error::StatusCode(response.status().as_u16())));
    }
    Ok(response.into_body().into_reader())
}

/// The answer, whatever its status. The request has the login that a secret in netrc's format has for its host, and
/// no redirect takes that along.
pub fn get(url: &str, secrets: &[Given], redirects: u32) -> Result<Response<Body>> {
    let address = plain(url)?;
    let mut request = http::agent(&address)?.get(url);
    if let Some(login) = secrets.iter().find_map(|secret| login_in(&secret.value, &address)) {
        request = request.header("Authorization", format!("Basic {}", BASE64_STANDARD.encode(login)));
    }
    request.config().max_redirects(redirects).build().call().map_err(|error| unfetched(url, error))
}

fn plain(url: &str) -> Result<Url> {
    let address = Url::parse(url)
        .ok()
        .filter(|address| address.scheme().starts_with("http") && address.username().is_empty());
    address.ok_or_else(|| {
        usage("that is not an http URL without a credential", "write one that starts with `https://`")
    })
}

/// The login that a netrc file has for an address, as `USER:PASSWORD`. A `machine` is a host or, as apt also takes it,
/// the start of a URL.
fn login_in(netrc: &str, address: &Url) -> Option<String> {
    let words = Vec::from_iter(netrc.split_whitespace());
    let is_wanted = |machine: &str| {
        let machine = machine.trim_start_matches(&format!("{}://", address.scheme()));
        let (place, path) = machine.split_once('/').unwrap_or((machine, ""));
        [address.host_str(), Some(address.authority())].contains(&Some(place))
            && address.path()[1..].starts_with(path)
    };
    let entry = words
        .split(|word| *word == "machine")
        .skip(1)
        .find(|entry| entry.first().is_some_and(|machine| is_wanted(machine)))?;
    let value = |key: &str| entry[1..].chunks(2).find(|pair| pair[0] == key).and_then(|pair| pair.get(1));
    Some(format!("{}:{}", value("login")?, value("password")?))
}

/// A URL without its query, which may hold a token.
fn without_query(url: &str) -> &str {
    url.split('?').next().unwrap_or(url)
}

/// The failure for a download. It does not show the URL's query, which may hold a token.
pub fn unfetched(url: &str, error: impl ToString) -> Failure {
    unresolved(without_query(url), &error.to_string())
}

/// The failure for a name whose version or checksum could not be looked up.
pub fn unresolved(what: &str, why: &str) -> Failure {
    let problem = problem!(Unresolved, "cannot resolve `{what}`");
    problem.because(why).hint("check the name and the network").outside()
}
