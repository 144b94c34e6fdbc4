"""What tests/conformance runs: the upstream suite against one cluster, and its report."""

import collections
import json
import os
import subprocess
from pathlib import Path

import pytest
from harness.images import Image, Registry, busybox_layer, glibc_layer


@pytest.fixture
def image_settings():
    """The template tests build on ubuntu:22.04. A registry in the closed network has a stand-in."""
    if os.environ.get("CUBE_LAB_OUTSIDE"):
        # A cluster in the lab cannot reach a server out here.
        yield {"CUBE_TEMPLATES_IMAGES": "ubuntu:22.04=template:base"}
        return
    with Registry() as registry:
        registry.push("library/ubuntu:22.04", Image(busybox_layer(), glibc_layer()))
        yield {
            "CUBE_TEMPLATES_IMAGES": f"docker.io/library/={registry.host}/library/",
            "CUBE_BUILD_INSECURE_REGISTRIES": registry.host,
        }


def run_vitest(cluster, folder):
    """The SDK finds the cluster as it finds E2B: by a domain, over TLS. The mocks need that."""
    env = {name: value for name, value in cluster.env.items() if not name.startswith("E2B_")}
    env |= {
        "NO_COLOR": "1",
        "E2B_API_KEY": cluster.key,
        "E2B_DOMAIN": cluster.sdk_env["E2B_DOMAIN"].rpartition(":")[0],
        "CUBE_CONFORMANCE_PORT": str(cluster.port),
    }
    report = folder / "report.json"
    command = [folder.parent / "node_modules/.bin/vitest", "run", "--root", folder]
    command += ["--config", folder / "cubicle/vitest.config.mjs", "--silent"]
    command += ["--reporter=default", "--reporter=json", f"--outputFile.json={report}"]
    filters = os.environ["CUBE_CONFORMANCE_FILTERS"].split()
    status = subprocess.run(command + filters, cwd=folder, env=env).returncode
    return status, json.loads(report.read_text())["testResults"]


def classify(test):
    if "excluded" in test["meta"]:
        return "excluded"
    if test["status"] == "passed":
        return "passed" if test["meta"].get("reachedCluster") else "mocked"
    return "failed" if test["status"] == "failed" else "skipped"


@pytest.mark.slow
def test_upstream_suite(new_cluster, image_settings):
    folder = Path(os.environ["CUBE_CONFORMANCE_DIR"])
    status, files = run_vitest(new_cluster(**image_settings), folder)
    groups = collections.defaultdict(list)
    for file in files:
        path = Path(file["name"]).relative_to(folder / "tests")
        if file["message"]:
            groups["failed"].append(f"{path}: {file['message']}")
        for test in file["assertionResults"]:
            cause = [test["meta"].get("excluded"), *test["failureMessages"]]
            why = next((f" ({text.splitlines()[0]})" for text in cause if text), "")
            groups[classify(test)].append(f"{path}: {test['title']}{why}")

    for group in "excluded", "skipped", "failed":
        for line in sorted(groups[group]):
            print(f"{group}: {line}")
    count = {group: len(lines) for group, lines in groups.items()}
    print(
        f"{count.get('passed', 0)} passed against the cluster, {count['failed']} failed, "
        f"{count['excluded']} excluded, {count['skipped']} skipped by upstream; "
        f"{count.get('mocked', 0)} more passed without reaching it"
    )
    assert status == 0 and not groups["failed"]
