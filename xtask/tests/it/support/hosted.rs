//! A hosted registry's logins and habits, in front of the real registry. Its one account is `operator`, with the
//! password `open sesame`. docs/stand-ins.md says where each habit is known from.

use std::collections::BTreeSet;
use std::io::Read;
use std::sync::{Arc, Mutex};

use base64::prelude::*;
use serde_json::{Value, json};
use tiny_http::Request;

use super::servers::{Registry, Reply, Server, header, reply};

/// Cloudflare's are 5 and 100 MiB.
const CHUNK_BYTES: (usize, usize) = (20_000, 100_000);
const TAGS_ON_A_PAGE: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Provider {
    Hub,
    Ghcr,
    Quay,
    Ecr,
    Cloudflare,
}

pub struct Hosted {
    pub server: Server,
    pub behind: Registry,
    /// Those that exist. ECR makes none by itself.
    pub repositories: Arc<Mutex<BTreeSet<String>>>,
}

struct Front {
    provider: Provider,
    behind: String,
    repositories: Arc<Mutex<BTreeSet<String>>>,
}

impl Hosted {
    pub fn start(provider: Provider) -> Self {
        let (behind, repositories) = (Registry::start(), Arc::<Mutex<BTreeSet<String>>>::default());
        let front = Front { provider, behind: behind.host.clone(), repositories: repositories.clone() };
        Self { server: Server::new(move |request| front.answer(request)), behind, repositories }
    }
}

impl Front {
    fn answer(&self, request: &mut Request) -> Reply {
        use Provider::*;
        let url = url::Url::parse(&format!("http://{}{}", header(request, "Host"), request.url())).unwrap();
        let asked = |name: &str| {
            Vec::from_iter(
                url.query_pairs().filter(|(key, _)| key == name).map(|(_, value)| value.into_owned()),
            )
        };
        let is_operator = header(request, "Authorization")
            == format!("Basic {}", BASE64_STANDARD.encode("operator:open sesame"));
        if url.path() == "/token" {
            return if is_operator { self.token(&asked("scope")) } else { error(401, "UNAUTHORIZED") };
        }
        let parts = ["/manifests/", "/blobs/", "/tags/", "/referrers/"];
        let name = parts
            .iter()
            .find_map(|part| url.path().strip_prefix("/v2/")?.split_once(part))
            .map_or("", |(name, _)| name);
        let (method, token) = (request.method().to_string(), header(request, "Authorization").to_owned());
        let takes_basic = matches!(self.provider, Ecr | Cloudflare);
        let may = |name: &str, action: &str| match token.strip_prefix("Bearer ") {
            Some(grants) => {
                grants
                    .split(' ')
                    .any(|grant| grant == format!("{name}:{action}") || grant == format!("{name}:*"))
                    || name.is_empty()
            }
            None => takes_basic && is_operator,
        };
        let needed = match (method.as_str(), self.provider) {
            ("GET" | "HEAD", _) => "pull",
            ("DELETE", Quay) => "*",
            ("DELETE", Hub) => "delete",
            _ => "push",
        };
        let exists = self.repositories.lock().unwrap().contains(name);
        let is_hidden = !exists && matches!(self.provider, Hub | Quay) && !may(name, "push");
        let mut body = Vec::new();
        request.as_reader().read_to_end(&mut body).unwrap();
        if !may(name, needed) || is_hidden {
            let bearer = format!(
                r#"Bearer realm="http://{}/token",service="registry",scope="repository:{name}:{needed}""#,
                url.authority()
            );
            return reply(
                401,
                &[("WWW-Authenticate", if takes_basic { r#"Basic realm="registry""# } else { &bearer })],
                "",
            );
        }
        match (self.provider, method.as_str()) {
            (Ecr, _) if !exists && !name.is_empty() => return error(404, "NAME_UNKNOWN"),
            (Ghcr, "DELETE") => return error(405, "UNSUPPORTED"),
            (Cloudflare, _) if body.len() > CHUNK_BYTES.1 && url.path().contains("/uploads/") => {
                return reply(413, &[], "");
            }
            (_, "POST" | "PUT") => _ = self.repositories.lock().unwrap().insert(name.to_owned()),
            _ => {}
        }
        // A mount from what the token cannot read is an ordinary upload.
        let path =
            if asked("from").iter().all(|source| may(source, "pull")) { request.url() } else { url.path() };
        let (mut status, mut headers, mut body) = self.forward(request, path, body);
        if (self.provider, method.as_str(), status) == (Ecr, "PATCH", 202) {
            status = 201;
        } else if (self.provider, method.as_str()) == (Cloudflare, "POST") {
            headers.extend(
                [("Min", CHUNK_BYTES.0), ("Max", CHUNK_BYTES.1)]
                    .map(|(end, bytes)| (format!("OCI-Chunk-{end}-Length"), bytes.to_string())),
            );
        } else if url.path().ends_with("/tags/list") && status == 200 {
            let mut tags: Vec<String> =
                serde_json::from_value(serde_json::from_slice::<Value>(&body).unwrap()["tags"].take())
                    .unwrap_or_default();
            tags.sort();
            tags.retain(|tag| asked("last").iter().all(|last| tag > last));
            if tags.len() > TAGS_ON_A_PAGE {
                tags.truncate(TAGS_ON_A_PAGE);
                let next = format!("{}?last={}", url.path(), tags[TAGS_ON_A_PAGE - 1]);
                let link = if self.provider == Cloudflare {
                    format!("{next}; rel=next")
                } else {
                    format!("<{next}>; rel=\"next\"")
                };
                headers.push(("Link".into(), link));
            }
            body = json!({ "name": name, "tags": tags }).to_string().into();
        }
        reply(
            status,
            &Vec::from_iter(headers.iter().map(|(name, value)| (name.as_str(), value.as_str()))),
            body,
        )
    }

    /// A token is the list of what it allows.
    fn token(&self, scopes: &[String]) -> Reply {
        let mut grants = Vec::new();
        for (name, actions) in
            scopes.iter().filter_map(|scope| scope.strip_prefix("repository:")?.split_once(':'))
        {
            for action in actions.split(',') {
                match (self.provider, action) {
                    (Provider::Quay, "push") => _ = self.repositories.lock().unwrap().insert(name.to_owned()),
                    (_, "pull" | "push") | (Provider::Quay, "*") => {}
                    (Provider::Quay, _) => return error(400, "INVALID_REQUEST"),
                    _ => continue,
                }
                grants.push(format!("{name}:{action}"));
            }
        }
        reply(200, &[], json!({ "token": format!("of {}", grants.join(" ")) }).to_string())
    }

    fn forward(&self, request: &Request, path: &str, body: Vec<u8>) -> (u16, Vec<(String, String)>, Vec<u8>) {
        let is_passed = |name: &str| {
            !["authorization", "connection", "content-length", "transfer-encoding"]
                .contains(&name.to_lowercase().as_str())
        };
        // HEAD goes on as GET, so that the answer has its length.
        let method = request.method().to_string().replace("HEAD", "GET");
        let mut head = ureq::http::Request::builder()
            .method(method.as_str())
            .uri(format!("http://{}{path}", self.behind));
        for one in request.headers().iter().filter(|one| is_passed(one.field.as_str().as_str())) {
            head = head.header(one.field.as_str().as_str(), one.value.as_str());
        }
        let agent: ureq::Agent =
            ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
        let sent = if matches!(method.as_str(), "GET" | "DELETE") {
            agent.run(head.body(()).unwrap())
        } else {
            agent.run(head.body(body).unwrap())
        };
        let ((parts, answer), mut bytes) = (sent.unwrap().into_parts(), Vec::new());
        answer.into_reader().read_to_end(&mut bytes).unwrap();
        let headers = parts.headers.iter().filter(|(name, _)| is_passed(name.as_str()));
        (
            parts.status.as_u16(),
            headers.map(|(name, value)| (name.to_string(), value.to_str().unwrap().to_owned())).collect(),
            bytes,
        )
    }
}

fn error(status: u16, code: &str) -> Reply {
    reply(
        status,
        &[("Content-Type", "application/json")],
        json!({ "errors": [{ "code": code, "message": code }] }).to_string(),
    )
}
