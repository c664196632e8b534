"""`audit` over 100,000 made-up advisories, beside `inspect` and osv-scanner."""

import json
import zipfile
from pathlib import Path

from harness import ROOT, SANDCAST, built, compare, sh, timed

ADVISORIES = {"Debian": 50_000, "PyPI": 20_000, "npm": 30_000}


def bench_audit(work: Path, _source: str) -> None:
    image = built(ROOT, "workstation")
    sh(f"docker save -o {work}/image.tar {image['image']}")
    sources = sorted({package["source"]["name"] for package in image["packages"] if "source" in package})
    for ecosystem, count in ADVISORIES.items():
        (work / "osv-scanner" / ecosystem).mkdir(parents=True)
        with zipfile.ZipFile(work / "osv-scanner" / ecosystem / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for number in range(count):
                # A tenth are about the image's own packages, and one in fifty of those is still open.
                name = sources[number // 10 % len(sources)] if number % 10 == 0 else f"other-{number % 5000}"
                events = [{"introduced": "0"}] + ([] if number % 500 == 0 else [{"fixed": f"0.0.{number % 9}"}])
                package = {"ecosystem": ecosystem + (":12" if ecosystem == "Debian" else ""), "name": name}
                record = {"id": f"{ecosystem}-{number}", "modified": "2026-12-01T00:00:00Z", "details": "A made-up flaw. " * 20,
                          "affected": [{"package": package, "ranges": [{"type": "ECOSYSTEM", "events": events}]}]}
                archive.writestr(f"{record['id']}.json", json.dumps(record))
    (work / "osv-scalibr").symlink_to("osv-scanner")
    audit, subject = f"{SANDCAST} audit --db {work}/osv-scanner", image["image"]
    sh(f"{audit} {subject}")
    peer = f"OSV_SCANNER_LOCAL_DB_CACHE_DIRECTORY={work} OSV_SCALIBR_LOCAL_DB_CACHE_DIRECTORY={work} osv-scanner scan"
    compare("audit of the workstation", 3, {
        "sandcast audit": timed(f"{audit} {subject}"),
        "sandcast inspect": timed(f"{SANDCAST} inspect {subject}"),
        "audit, with the layers unread": timed(f"rm -rf {work}/home/cache/scans {work}/home/cache/inventories; SANDCAST_HOME={work}/home {audit} docker-archive:{work}/image.tar"),
        "osv-scanner, on the image": timed(f"{peer} image --offline --archive {work}/image.tar || test $? = 1"),
    })
