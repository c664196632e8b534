//! `certificates`: a company's authorities, trusted by every later install and by the finished image.

use base64::prelude::*;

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
    let as_pem = "save it as PEM; `openssl x509 -in FILE` converts most other forms, and `openssl pkcs7 -print_certs` the rest";
    let (fault, hint) = match rules.around.read(path) {
        Err(failure) => (failure.to_string(), as_pem),
        Ok(file) if file.text.contains("PRIVATE KEY") => {
            (format!("{path} holds a private key"), "keep only the certificate")
        }
        Ok(file) => match find_fault(&file.text) {
            Some(fault) => (format!("{path} {fault}"), as_pem),
            None => return,
        },
    };
    rules.report(Code::InvalidValue, at, fault, hint);
}

/// Why a PEM file cannot be trusted whole. It is cut at each run of dashes, as the build cuts it.
fn find_fault(pem: &str) -> Option<String> {
    let mut parts = pem.split("-----").map(|part| part.trim_matches('-')).filter(|part| !part.is_empty());
    let mut count = 0;
    while let Some(part) = parts.next() {
        let Some(label) = part.strip_prefix("BEGIN ") else { continue };
        if !["CERTIFICATE", "X509 CERTIFICATE"].contains(&label) {
            return Some(format!("holds a `{label}`, which is not a plain certificate"));
        }
        count += 1;
        let body: String = parts.next().unwrap_or_default().split_ascii_whitespace().collect();
        let is_closed = parts.next().and_then(|end| end.strip_prefix("END ")) == Some(label);
        if !is_closed || !BASE64_STANDARD.decode(body).is_ok_and(|der| is_one_sequence(&der)) {
            return Some(format!("is damaged in its certificate number {count}"));
        }
    }
    if count == 0 { Some("holds no certificate".into()) } else { None }
}

/// Whether `der` is one whole ASN.1 sequence, as a certificate is.
fn is_one_sequence(der: &[u8]) -> bool {
    match der {
        [0x30, 0x81, length, rest @ ..] => rest.len() == usize::from(*length),
        [0x30, 0x82, high, low, rest @ ..] => rest.len() == usize::from(u16::from_be_bytes([*high, *low])),
        _ => false,
    }
}

/// Renders the stage that splits the certificates. `update-ca-certificates` wants one certificate to a file, and
/// nothing around it.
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
    let name = manifest.storey().map_or("sandcast".into(), |storey| format!("sandcast-{storey}"));
    let split = [
        format!(r#"is_body {{ file = "{name}-" ++count ".crt"; gsub(/[ \t\r\n\f]/, "");"#),
        r#"print "-----BEGIN CERTIFICATE-----" > file;"#.into(),
        r#"for (at = 1; at <= length($0); at += 64) print substr($0, at, 64) > file;"#.into(),
        r#"print "-----END CERTIFICATE-----" > file; close(file) }"#.into(),
        r#"{ is_body = /^BEGIN (X509 )?CERTIFICATE$/ }"#.into(),
    ];
    let awk = format!("awk -v RS=-----+ '{}' /given/*", split.join(" \\\n      "));
    out.line(run(&["mkdir /split && cd /split", &awk, "chmod 0644 *"])).blame_key("certificates");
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

/// Has the current stage trust the manifest's certificates. A slim base has no bundle yet, and its apt may need them
/// to fetch one.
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

/// Has every JDK trust the manifest's certificates. This comes after every install, since any may bring a JDK.
///
/// Java prefers `jssecacerts` to its own `cacerts`. keytool would put the time into that file, so Perl writes it. The
/// format ends in a checksum over Java's usual password, a fixed phrase and the rest.
pub fn trust_in_java(out: &mut Rendered) {
    let write = r#"@all = map { pack "N n/a* x8 n/a* N/a*", 2, $count++, "X.509", scalar qx(echo "$_" | base64 -d) } m{BEGIN CERTIFICATE-+([\w+/=\s]+)}g; print pack("N3", 0xfeedfeed, 2, $count), @all"#;
    let sum = format!(
        r#"{{ perl -e 'print pack("n*", unpack "C*", "changeit"), "Mighty Aphrodite"'; cat {KEYSTORE}; }} | sha1sum"#
    );
    out.paragraph(run(&[
        format!("perl -0777 -ne '{write}' \\\n      {BUNDLE} > {KEYSTORE}"),
        format!("sum=$({sum})"),
        format!(r#"perl -e 'print pack "H40", shift' "$sum" >> {KEYSTORE}"#),
        format!("find / -xdev -path '*/lib/security/cacerts' -printf '%h\\0' | xargs -0 -r -I{{}} ln -sf {KEYSTORE} {{}}/jssecacerts"),
    ])).comment("Each JDK trusts what the system does.").blame_key("certificates");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_trusted_whole_or_refused_by_name() {
        let body = BASE64_STANDARD.encode([&[0x30, 0x81, 3][..], b"abc"].concat());
        let pem = |label: &str, body: &str| format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----");
        let good = pem("CERTIFICATE", &body);
        for text in [
            good.replace('\n', "\n    "),
            good.repeat(2),
            good.replace('\n', " "),
            pem("X509 CERTIFICATE", &body),
        ] {
            assert_eq!(find_fault(&text), None, "{text}");
        }
        for (text, fault) in [
            (good.clone() + &pem("CERTIFICATE", &body[..4]), "certificate number 2"),
            (good.replace('\n', "\n> "), "certificate number 1"),
            (good.replace("END", "STOP"), "certificate number 1"),
            (pem("TRUSTED CERTIFICATE", &body), "`TRUSTED CERTIFICATE`"),
            (good.clone() + &pem("PKCS7", &body), "`PKCS7`"),
            ("words".into(), "no certificate"),
        ] {
            assert!(find_fault(&text).unwrap().contains(fault), "{text}");
        }
    }
}
