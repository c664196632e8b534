//! The cold starts of a deployed Worker, as the Worker itself times them.

use sandcast_core::host::{terminal, undo, unique_id};
use sandcast_core::oci::is_loopback;
use sandcast_core::project::Series;
use sandcast_core::support::{Result, problem, usage};
use sandcast_images::image::registry::http::agent;
use serde_json::{Value, json};
use url::Url;

const TOKEN_VARIABLE: &str = "EXEC_TOKEN";

pub fn measure(worker: &Url, runs: u32, command: &str) -> Result<Series> {
    let token = std::env::var(TOKEN_VARIABLE)
        .map_err(|_| usage("the Worker needs its token", format!("set {TOKEN_VARIABLE}")))?;
    if worker.scheme() != "https" && !worker.host_str().is_some_and(is_loopback) {
        return Err(usage("the token would travel in the clear", "use an https URL"));
    }
    let mut url = worker.clone();
    url.set_path(&format!("{}/exec", worker.path().trim_end_matches('/').trim_end_matches("/exec")));

    let mut image = String::new();
    let mut samples = Vec::new();
    for run in 1..=runs {
        let body = json!({ "thread": format!("cold-start-{}", unique_id()), "command": command });
        let ending = (url.clone(), token.clone(), body.clone());
        let end = undo::later(move || drop(call("DELETE", &ending.0, &ending.1, &ending.2)));
        let answer = call("POST", &url, &token, &body)?;
        let ms = answer["coldStartMs"].as_f64().ok_or_else(|| {
            problem!(NotCold, "the Worker's first answer to a fresh thread has no `coldStartMs`")
                .hint("deploy the Worker that `init` writes")
                .outside()
        })?;
        if answer["exitCode"] != 0 {
            let problem = problem!(CheckFailed, "the first command exited with {}", answer["exitCode"]);
            return Err(problem.hint("check `--command`").refused());
        }
        // Here a failure is worth reporting: the container would be paid for until it falls asleep.
        end.cancel();
        call("DELETE", &url, &token, &body)?;
        answer["image"].as_str().unwrap_or_default().clone_into(&mut image);
        terminal::progress(
            "Sampled",
            format!("{run}/{runs} {}: {ms:.0} ms", sandcast_core::support::text::printable(&image)),
        );
        samples.push(ms.round() as u64);
    }
    Ok(Series { image, ..Series::default() }.with_totals(samples))
}

fn call(method: &str, url: &Url, token: &str, body: &Value) -> Result<Value> {
    let failed = |why: String| {
        let problem = problem!(Worker, "{method} {}{} failed", url.authority(), url.path());
        problem.because(why).hint(format!("check the URL and {TOKEN_VARIABLE}")).outside()
    };
    let request = ureq::http::Request::builder().method(method).uri(url.as_str());
    let request = request
        .header("Authorization", format!("Bearer {token}"))
        .header("Content-Type", "application/json")
        .body(body.to_string());
    let mut response = agent(url)?
        .run(request.map_err(|error| failed(error.to_string()))?)
        .map_err(|error| failed(error.to_string()))?;
    let body = response.body_mut().read_to_vec().map_err(|error| failed(error.to_string()))?;
    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    if response.status().is_success() {
        Ok(answer)
    } else {
        Err(failed(format!("{} {}", response.status(), answer["error"].as_str().unwrap_or_default())))
    }
}
