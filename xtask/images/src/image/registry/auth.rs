//! Answering a registry's challenge, Basic or Bearer.

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use sandcast_core::support::{Result, problem};
use url::Url;

use super::http::agent_of;
use super::login::Credential;
use super::retry::Fault;

/// Asked again at every challenge, so that a credential that has expired is renewed.
pub type Credentials = Arc<dyn Fn() -> Result<Option<Credential>> + Send + Sync>;

/// The `Authorization` to try next, if there is any. `scopes` are asked for too, since a challenge need not name one.
pub fn answer(
    challenge: &str,
    scopes: &[String],
    registry: &Url,
    credentials: &Credentials,
) -> Result<Option<String>, Fault> {
    let (scheme, parameters) = challenge.split_once(' ').unwrap_or((challenge, ""));
    match (scheme.to_ascii_lowercase().as_str(), credentials()?) {
        ("basic", Some(Credential::UsernamePassword(user, password))) => Ok(Some(basic(&user, &password))),
        ("bearer", credential) => token(&parse_parameters(parameters), scopes, registry, credential),
        _ => Ok(None),
    }
}

fn token(
    challenge: &HashMap<String, &str>,
    scopes: &[String],
    registry: &Url,
    credential: Option<Credential>,
) -> Result<Option<String>, Fault> {
    // A password that the registry would get encrypted does not go to its token service in the clear.
    let realm = challenge.get("realm").and_then(|realm| Url::parse(realm).ok());
    let Some(realm) = realm.filter(|realm| ["https", registry.scheme()].contains(&realm.scheme())) else {
        return Ok(None);
    };
    let named = challenge.get("scope").into_iter().flat_map(|scopes| scopes.split(' '));
    let others = named.filter(|named| !scopes.iter().any(|scope| scope.starts_with(named)));
    let scopes = scopes.iter().map(String::as_str).chain(others).map(|scope| ("scope", scope));
    let query: Vec<(&str, &str)> =
        challenge.get("service").map(|service| ("service", *service)).into_iter().chain(scopes).collect();
    let agent = agent_of(registry.authority(), &realm)?;
    let get = || agent.get(realm.as_str()).query_pairs(query.clone());
    let response = match &credential {
        Some(Credential::UsernamePassword(user, password)) => {
            get().header("Authorization", basic(user, password)).call()
        }
        Some(Credential::IdentityToken(token)) => {
            let grant =
                [("grant_type", "refresh_token"), ("client_id", "sandcast"), ("refresh_token", token)];
            agent.post(realm.as_str()).send_form(query.iter().copied().chain(grant))
        }
        None => get().call(),
    };
    let transient = |what: String| {
        let problem = problem!(Registry, "the token service at {} failed", realm.authority()).because(what);
        Fault::Transient(problem.hint("try again").outside(), None)
    };
    let mut response = response.map_err(|error| transient(error.to_string()))?;
    if response.status() == 429 || response.status().is_server_error() {
        return Err(transient(response.status().to_string()));
    }
    let body = response.body_mut().read_to_vec().map_err(|error| transient(error.to_string()))?;
    let granted: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    Ok(granted["token"].as_str().or(granted["access_token"].as_str()).map(|token| format!("Bearer {token}")))
}

fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

/// Reads the parameters of a challenge, such as `realm="…",scope="repository:a:pull,push"`. A comma inside quotes
/// separates nothing.
pub fn parse_parameters(mut text: &str) -> HashMap<String, &str> {
    let mut parameters = HashMap::new();
    while let Some((name, rest)) = text.split_once('=') {
        let (rest, end) = rest.strip_prefix('"').map_or((rest, ','), |quoted| (quoted, '"'));
        let (value, after) = rest.split_once(end).unwrap_or((rest, ""));
        parameters.insert(name.trim_matches([',', ' ']).to_ascii_lowercase(), value);
        text = after;
    }
    parameters
}
