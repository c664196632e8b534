//! What a container needs so that its tools find the proxy and trust the run's authority with no set-up.

use std::path::PathBuf;

use super::Gate;
use super::transport::{SOCKET, Transport};
use crate::manifest::kinds::certificate::TRUST_VARIABLES;
use crate::run::{launch::OWN, workspace};
use crate::support::{Result, quote};

/// Above the ports that the kernel hands out, and any that a server is likely to want.
pub const PORT: u16 = 61080;
const SHARED: &str = "/.sandcast/shared";

impl Gate {
    /// An option of `docker create`.
    pub fn mount(&self) -> Result<Option<String>> {
        let Some(folder) = self.folder() else { return Ok(None) };
        workspace::mount_flag([folder.to_string_lossy().into_owned(), SHARED.into()], true, false).map(Some)
    }

    /// What [`Self::mount`] mounts.
    pub fn folder(&self) -> Option<PathBuf> {
        let Transport::Handover { folder, .. } = &self.transport else { return None };
        Some(folder.clone())
    }

    /// A line of shell that ends once the way is open.
    pub fn setup(&self) -> String {
        let authority =
            self.proxy.authority.as_ref().map(|authority| authority.certificate()).unwrap_or_default();
        let mut words = vec![include_str!("setup.pl").into(), OWN.into(), authority, PORT.to_string()];
        if let Transport::Handover { sendmsg, .. } = self.transport {
            words.extend([format!("{SHARED}/{SOCKET}"), sendmsg.to_string()]);
        }
        let missing =
            "echo 'sandcast: the relay needs perl in the image, as Debian and Ubuntu have it' >&2; exit 125";
        let words = quote::words(&words);
        format!(
            "command -v perl > /dev/null || {{ {missing}; }}\nPERL_BADLANG=0 perl -e {words} < /dev/null || exit 125"
        )
    }

    /// Lines of shell.
    pub fn exports(&self) -> String {
        let proxy = &self.proxy;
        if proxy.rules.allowed.is_empty() {
            return String::new();
        }
        // The container's own servers are reached directly, unless this machine's are allowed.
        let own = if proxy.rules.allowed.iter().any(|pattern| pattern.is_loopback()) {
            ""
        } else {
            "localhost,127.0.0.1,::1"
        };
        let (url, mut pairs) = (format!("http://127.0.0.1:{PORT}"), vec!["NODE_USE_ENV_PROXY=1".to_owned()]);
        for (name, value) in [("http_proxy", &url[..]), ("https_proxy", &url), ("no_proxy", own)] {
            pairs.extend([name.to_owned(), name.to_uppercase()].map(|name| format!("{name}={value}")));
        }
        let mut java = ["http", "https"]
            .map(|scheme| format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={PORT}"))
            .join(" ");
        java += " -Daether.connector.http.useSystemProperties=true";
        pairs.extend(
            proxy.secrets.iter().map(|(_, secret)| format!("{}={}", secret.name, secret.placeholder())),
        );
        if proxy.authority.is_some() {
            pairs.extend(TRUST_VARIABLES.map(|name| format!("{name}={OWN}/trust.pem")));
            pairs.push(format!("APT_CONFIG={OWN}/apt.conf"));
            java +=
                &format!(" -Djavax.net.ssl.trustStore={OWN}/trust.jks -Djavax.net.ssl.trustStoreType=JKS");
        }
        format!(
            "unset ALL_PROXY all_proxy\nexport {} JAVA_TOOL_OPTIONS=\"${{JAVA_TOOL_OPTIONS:+$JAVA_TOOL_OPTIONS }}{java}\"\n",
            pairs.join(" ")
        )
    }
}
