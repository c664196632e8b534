use proptest::prelude::*;
use serde_json::{Value, json};

use super::version::Bounds;
use super::*;

fn advisories(records: &[Value]) -> Vec<Advisory> {
    let records = records.iter().map(|record| serde_json::from_value::<osv::Record>(record.clone()).unwrap());
    records.flat_map(|record| Vec::from_iter(record.advisories().map(|(.., advisory)| advisory))).collect()
}

/// Events are written as `+introduced`, `-fixed`, `=last affected` and `<limit`.
fn record(id: &str, ecosystem: &str, events: &str, mut more: Value) -> Value {
    let key = |sign| {
        [("+", "introduced"), ("-", "fixed"), ("=", "last_affected"), ("<", "limit")]
            .into_iter()
            .find(|(own, _)| *own == sign)
            .unwrap()
            .1
    };
    let events = Vec::from_iter(events.split(' ').map(|event| json!({ key(&event[..1]): event[1..] })));
    let ranges = json!([{ "type": "GIT", "events": [{ "introduced": "0" }] }, { "type": "ECOSYSTEM", "events": events }]);
    (more["id"], more["affected"]) =
        (id.into(), json!([{ "package": { "ecosystem": ecosystem, "name": "a" }, "ranges": ranges }]));
    more
}

fn found(ecosystem: Ecosystem, version: &str, records: &[Value]) -> Vec<Vulnerability> {
    flaws(
        &Subject { ecosystem, release: String::new(), name: "a".into(), version: version.into() },
        &advisories(records),
    )
    .0
}

#[test]
fn a_range_holds_what_its_events_say() {
    for (ecosystem, events, inside, outside) in [
        ("PyPI", "-2.0 +1.0 +3.0 =3.1", "1.0 2.0rc1 3 3.1", "0.9 1.0a1 2.0 2.0.post1 3.1.1"),
        ("PyPI", "+0 -1 +1 -2", "0.0a1 1 1.5", "2"),
        ("PyPI", "+1 =1", "1.0", "0.9 1.1"),
        ("PyPI", "+2.0 =2.6.0", "2.0+cu121 2.6.0+cpu", "1.9+cpu 2.6.1+cpu"),
        ("PyPI", "+0 -2.6.0+b", "2.6.0 2.6.0+a", "2.6.0+b"),
        ("npm", "+0 <2.0.0", "0.0.0-a 2.0.0-rc.1", "2.0.0 2.0.0+build"),
        ("npm", "+1.0.0 <*", "9.0.0", "1.0.0-a"),
        (
            "Debian:12",
            "+0 -1:3.0-1~deb12u2",
            "9.0-1 1:3.0-1~deb12u1",
            "1:3.0-1~deb12u2 1:3.0-1 1:3.0-1~deb12u10",
        ),
    ] {
        let advisory = &advisories(&[record("A", ecosystem, events, json!({}))])[0];
        for (versions, expected) in [(inside, true), (outside, false)] {
            versions.split(' ').for_each(|version| {
                assert_eq!(
                    advisory.affects(Ecosystem::of(ecosystem).unwrap(), version),
                    Some(expected),
                    "{version} in {events}"
                )
            });
        }
    }
    assert_eq!(
        advisories(&[record("A", "npm", "+1.0.0", json!({}))])[0].affects(Ecosystem::Npm, "latest"),
        None
    );
    assert!(
        advisories(&[record("A", "npm", "+0", json!({ "withdrawn": "2026-01-01T00:00:00Z" }))]).is_empty()
    );
}

#[test]
fn a_flaw_counts_once_by_any_name() {
    let pypi = |id, events, more| record(id, "PyPI", events, more);
    let chain = [
        pypi("A", "+0 -2 +3 -4", json!({ "aliases": ["X"] })),
        pypi("C", "+0", json!({ "aliases": ["Y"], "related": ["D"] })),
        pypi("B", "+0 -2.1", json!({ "aliases": ["X", "Y"] })),
        pypi("D", "+0", json!({})),
    ];
    let described = |found: Vec<Vulnerability>| {
        Vec::from_iter(found.iter().map(|one| {
            format!(
                "{} {}",
                Vec::from_iter(one.names().cloned()).join("="),
                one.fixed.as_deref().unwrap_or("-")
            )
        }))
    };
    assert_eq!(described(found(Ecosystem::PyPI, "1", &chain)), ["A=B=C=X=Y 2.1", "D -"]);

    let notice = record("DSA-1", "Debian:12", "+0 -2", json!({ "upstream": ["CVE-1", "CVE-2"] }));
    let single = record("DEBIAN-CVE-1", "Debian:12", "+0 -2", json!({ "upstream": ["CVE-1"] }));
    assert_eq!(
        described(found(Ecosystem::Debian, "1", &[notice, single])),
        ["CVE-2=DSA-1 2", "DEBIAN-CVE-1=CVE-1=DSA-1 2"]
    );
    assert_eq!(
        described(found(Ecosystem::Ubuntu, "1", &[record("U", "Ubuntu:Pro:22.04:LTS", "+0 -2", json!({}))])),
        ["U -"]
    );
}

#[test]
fn severity_comes_from_whoever_knows_best() {
    let rated = |scores: &[&str]| json!({ "severity": Vec::from_iter(scores.iter().map(|score| json!({ "score": score }))) });
    let worst = "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H";
    for (more, expected) in [
        (rated(&[worst]), Severity::Critical),
        (rated(&["CVSS:4.0/AV:N/AC:L/AT:N/PR:N/UI:N/VC:N/VI:N/VA:H/SC:N/SI:N/SA:N"]), Severity::High),
        (rated(&["AV:N/AC:L/Au:N/C:N/I:N/A:P"]), Severity::Medium),
        (rated(&[worst, "low"]), Severity::Low),
        (json!({ "database_specific": { "severity": "MODERATE" } }), Severity::Medium),
        (rated(&["nonsense"]), Severity::Unknown),
    ] {
        assert_eq!(advisories(&[record("A", "npm", "+0", more.clone())])[0].severity, expected, "{more}");
    }
}

#[test]
fn the_gate_stops_what_is_severe_and_has_a_fix() {
    let one = |id: &str, severity, is_fixed: bool| Vulnerability {
        id: id.into(),
        severity,
        fixed: is_fixed.then(|| "2".into()),
        malware: id == "MAL",
        ..Default::default()
    };
    let all = [
        one("high", Severity::High, true),
        one("medium", Severity::Medium, true),
        one("unfixed", Severity::Critical, false),
        one("MAL", Severity::Critical, false),
    ];
    let judged = |policy: Value| {
        let mut audit = Audit { vulnerabilities: all.to_vec(), ..Audit::default() };
        let verdict =
            audit.judge(&serde_json::from_value(policy).unwrap(), "image", "2027-03-01T23:59:00.000Z");
        (verdict.findings.len(), verdict.notes.len())
    };
    let accept = |id, until| judged(json!({ "accept": [{ "id": id, "reason": "why", "until": until }] }));
    assert_eq!(
        [judged(json!({})), judged(json!({ "failOn": "medium" })), judged(json!({ "failOn": "critical" }))],
        [(2, 0), (3, 0), (1, 0)]
    );
    assert_eq!(
        [accept("HIGH", "2027-03-01"), accept("high", "2027-02-28"), accept("other", "2028-01-01")],
        [(1, 0), (2, 1), (2, 1)]
    );
}

#[test]
fn bounds_are_read_as_people_write_them() {
    let admits =
        |bounds: &str, version: &str| Bounds::parse(bounds).unwrap().admit(Some(Ecosystem::Debian), version);
    assert!(admits("<3.0.17", "3.0.9-1") && admits(">=2, <2.40", "1:2.39.5-0") && admits("<=1", "1"));
    assert!(
        !admits("<3.0.17", "3.0.17-1~deb12u2")
            && !admits("<1:2", "2:1")
            && !admits(">1", "1")
            && Bounds::parse("<1.*").is_none()
    );
}

proptest! {
    #![proptest_config(sandcast_core::seeded!(400))]

    #[test]
    #[cfg(target_os = "linux")]
    fn debian_versions_are_in_the_order_of_dpkg(versions in prop::array::uniform2("([012]:)?[01][019a.+~Z]{0,4}(-[019a.+~]{1,3})?")) {
        let sign = match Ecosystem::Debian.compare(&versions[0], &versions[1]).unwrap() { Ordering::Less => "lt", Ordering::Equal => "eq", Ordering::Greater => "gt" };
        prop_assert!(duct::cmd!("dpkg", "--compare-versions", &versions[0], sign, &versions[1]).run().is_ok());
    }
}

#[test]
fn a_listed_version_holds_its_local_builds() {
    let mut listed = record("A", "PyPI", "+9", json!({}));
    listed["affected"][0]["versions"] = json!(["2.6.0"]);

    assert_eq!(found(Ecosystem::PyPI, "2.6.0+cpu", &[listed]).len(), 1);
}

#[test]
fn an_ubuntu_notice_has_its_flaws_and_ratings_by_release() {
    let mut notice =
        record("USN-1-1", "Ubuntu:24.04:LTS", "+0 -2", json!({ "upstream": ["CVE-1", "CVE-2", "CVE-3"] }));
    let cve = |id, priority| json!({ "id": id, "severity": [{ "type": "Ubuntu", "score": priority }] });
    notice["affected"][0]["database_specific"] =
        json!({ "cves_map": { "cves": [cve("CVE-1", "high"), cve("CVE-3", "low")] } });
    notice["affected"][0]["versions"] = json!(["1.0-listed"]);
    let notices = [notice];

    let flaws = found(Ecosystem::Ubuntu, "1", &notices);

    let rated = Vec::from_iter(flaws.iter().map(|flaw| (flaw.id.as_str(), flaw.severity)));
    assert_eq!(rated, [("CVE-1", Severity::High), ("CVE-3", Severity::Low)]);
    let indexed = &advisories(&notices)[0];
    assert!(indexed.leaves_out("cve-2") && !indexed.leaves_out("CVE-3"));
    assert!(!serde_json::to_string(indexed).unwrap().contains("listed"));
}
