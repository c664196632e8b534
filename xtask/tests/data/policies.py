"""Stands in for a network plugin: enforces one namespace's NetworkPolicy objects with nftables, on the node of .ci/cluster.

It knows `matchLabels`, peers that are pods, and TCP ports. Like many plugins it learns of a pod only once that runs.
Usage: policies.py NAMESPACE
"""

import json
import os
import pathlib
import ssl
import subprocess
import sys
import threading
import urllib.request
from typing import Any

Object = dict[str, Any]

NAMESPACE = sys.argv[1]
FOLDER = pathlib.Path(os.environ["SANDCAST_TEST_CLUSTER"])
pods: dict[str, Object] = {}
policies: dict[str, Object] = {}
changed = threading.Event()


def follow(group: str, resource: str, known: dict[str, Object]) -> None:
    """Keeps `known` as the API server has it."""
    token = (FOLDER / "tokens.csv").read_text().split(",")[0]
    url = f"https://10.88.0.1:6443/{group}/namespaces/{NAMESPACE}/{resource}?watch=true&resourceVersion=0&timeoutSeconds=86400"
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
    for line in urllib.request.urlopen(request, context=ssl.create_default_context(cafile=FOLDER / "ca.crt")):
        event = json.loads(line)
        name = event["object"]["metadata"]["name"]
        known[name] = event["object"]
        if event["type"] == "DELETED":
            del known[name]
        changed.set()


def addresses(selector: Object) -> list[str]:
    wanted = selector.get("matchLabels", {}).items()
    selected = [pod for pod in list(pods.values()) if wanted <= pod["metadata"].get("labels", {}).items()]
    return [pod["status"]["podIP"] for pod in selected if "podIP" in pod["status"]]


def chain(kind: str, own: str, other: str, peers: str) -> str:
    """The rules of one direction. `own` and `other` are nftables' words for the selected pod's address and its peer's."""
    allowed, closed = [], []
    for policy in [policy["spec"] for policy in list(policies.values()) if kind in policy["spec"]["policyTypes"]]:
        for address in addresses(policy["podSelector"]):
            closed.append(f"ip {own} {address} drop")
            for rule in policy.get(kind.lower(), []):
                ports = [f"tcp dport {port['port']}" for port in rule.get("ports", [])] or [""]
                matches = [f"ip {other} {one}" for peer in rule.get(peers, []) for one in addresses(peer["podSelector"])]
                for match in matches if peers in rule else [""]:
                    allowed += [f"ip {own} {address} {match} {port} return" for port in ports]
    return "\n".join([f"chain {kind} {{", *allowed, *closed, "}"])


def ruleset() -> str:
    table = f"table ip ns-{NAMESPACE}"
    return f"""{table}
        delete {table}
        {table} {{
            {chain("Ingress", "daddr", "saddr", "from")}
            {chain("Egress", "saddr", "daddr", "to")}
            chain between {{ type filter hook forward priority 0; ct state new jump Egress; ct state new jump Ingress; }}
            chain to-node {{ type filter hook input priority 0; ct state new jump Egress; }}
        }}"""


for watched in [("api/v1", "pods", pods), ("apis/networking.k8s.io/v1", "networkpolicies", policies)]:
    threading.Thread(target=follow, args=watched, daemon=True).start()
applied = ""
while changed.wait():
    changed.clear()
    rules = ruleset()
    if rules != applied:
        subprocess.run(["nft", "--file", "-"], input=rules, text=True, check=True)
    applied = rules
