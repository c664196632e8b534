//! `certificates`: a company's authorities, trusted by every later install and by the finished image.

use super::{Definition, apt, env};
use crate::manifest::instructions::{Rendering, run};
use crate::manifest::locked::Mode;
use crate::manifest::validate::Rules;
use crate::manifest::{Kind, Manifest, Rendered};
use crate::support::{Code, quote};

pub const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// Each names a file of authorities for some tool.
pub const TRUST_VARIABLES: [&str; 10] = [
    "CARGO_HTTP_CAINFO",
    "CONDA_SSL_VERIFY",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
    "npm_config_cafile",
];
/// What apt trusts until the image has a bundle.
pub const FOR_APT: &str = "/etc/apt/sandcast-authorities.pem";
const STAGE: &str = "certificates";
const ADDED: &str = "/usr/local/share/ca-certificates";
const KEYSTORE: &str = "/etc/ssl/certs/sandcast.jks";

pub const KIND: Definition = Definition {
    noun: Some("certificate"),
    validate: |rules, manifest| {
        rules.each("certificates", &manifest.certificates, |rules, at, path| validate(rules, at, path))
    },
    stages,
    install,
    ..Definition::PLAIN
};

fn validate(rules: &mut Rules, at: &str, path: &str) {
    if !rules.context_path(at, path) {
        return;
    }
    let as_pem = "save it as PEM; `openssl x509 -inform der -in FILE` converts a binary one";
    let (fault, hint) = match rules.around.read(path) {
        Err(failure) => (failure.to_string(), as_pem),
        Ok(file) if file.text.contains("PRIVATE KEY") => {
            (format!("{path} holds a private key"), "keep only the certificate")
        }
        Ok(file) if !file.text.contains("-----END CERTIFICATE-----") => {
            (format!("{path} holds no certificate"), as_pem)
        }
        Ok(_) => return,
    };
    rules.report(Code::InvalidValue, at, fault, hint);
}

/// `update-ca-certificates` wants one certificate to a file, and nothing around it.
fn stages(out: &mut Rendered, Rendering { manifest, from_base, .. }: &Rendering) {
    if manifest.certificates.is_empty() {
        return;
    }
    out.paragraph(format!("{from_base} AS {STAGE}"))
        .comment("Each certificate in a file of its own, however it was saved.")
        .blame_key("from");
    out.line("USER root".into());
    for (at, path) in Kind::Certificates.numbered(&manifest.certificates) {
        out.line(format!("COPY {}", quote::copy(path, &format!("/given/{}", at.index)))).blame([at]);
    }
    let name = if manifest.is_overlay() { "sandcast-overlay" } else { "sandcast" };
    out.line(run(&[
        "mkdir /split && cd /split",
        &format!("awk 1 /given/* | tr '\\r' '\\n' \\\n      | awk '/BEGIN CERT/ {{ file = \"{name}-\" ++count \".crt\"; $0 = \"-----BEGIN CERTIFICATE-----\" }} file && NF {{ print > file }} /END CERT/ {{ file = \"\" }}'"),
        "chmod 0644 *",
    ])).blame_key("certificates");
}

fn install(out: &mut Rendered, Rendering { manifest, locked, .. }: &Rendering) {
    if manifest.certificates.is_empty() {
        return;
    }
    trust(out, manifest);
    // A lock brings the package with the others.
    if matches!(locked, None | Some(Mode::Resolve)) {
        let early = Manifest { apt_sources: Vec::new(), ..(*manifest).clone() };
        let install =
            [apt::update(&early), vec![format!("{} ca-certificates", apt::INSTALL), apt::clean(manifest)]]
                .concat();
        out.line(format!("RUN {} \\\n || {{ {}; }}", apt::HAS_AUTHORITIES, install.join(" \\\n      && ")))
            .blame(Kind::Certificates.all(&manifest.certificates));
    }
    let unset = Vec::from_iter(TRUST_VARIABLES.into_iter().filter(|name| !manifest.env.contains_key(*name)));
    env::export(
        out,
        "certificates",
        &Vec::from_iter(unset.into_iter().map(|name| (name, BUNDLE.to_owned()))),
    );
}

/// Has the current stage trust them. A slim base has no bundle yet, and its apt may need them to fetch one.
pub fn trust(out: &mut Rendered, manifest: &Manifest) {
    if manifest.certificates.is_empty() {
        return;
    }
    let settings = "/etc/apt/apt.conf.d/sandcast-authorities";
    let until_then = format!(
        "Acquire::https::CAInfo \"{FOR_APT}\";\nDPkg::Post-Invoke {{ \"! test -s {BUNDLE} || rm -f {FOR_APT} {settings}\"; }};\n"
    );
    out.paragraph(format!("COPY --from={STAGE} /split/ {ADDED}/")).blame_key("certificates");
    out.line(format!(
        "RUN if {}; then update-ca-certificates; else \\\n      cat {ADDED}/*.crt > {FOR_APT} \\\n      && {} > {settings}; \\\n    fi",
        apt::HAS_AUTHORITIES, quote::printf(&until_then)
    )).blame_key("certificates");
}

/// After every install, since any may bring a JDK. Java prefers `jssecacerts` to its own `cacerts`. keytool would put the
/// time in it, so Perl writes the format; with no password, Java does not check the sum at its end.
pub fn trust_in_java(out: &mut Rendered) {
    let write = r#"@all = map { pack "N n/a* x8 n/a* N/a*", 2, $count++, "X.509", scalar qx(echo "$_" | base64 -d) } m{BEGIN CERTIFICATE-+([\w+/=\s]+)}g; print pack("N3", 0xfeedfeed, 2, $count), @all, "\0" x 20"#;
    out.paragraph(run(&[
        format!("perl -0777 -ne '{write}' \\\n      {BUNDLE} > {KEYSTORE}"),
        format!("find / -xdev -path '*/lib/security/cacerts' -printf '%h\\0' | xargs -0 -r -I{{}} ln -sf {KEYSTORE} {{}}/jssecacerts"),
    ])).comment("Each JDK trusts what the system does.").blame_key("certificates");
}
