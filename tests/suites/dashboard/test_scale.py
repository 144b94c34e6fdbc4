"""5,000 sandboxes in the real scheduler and gateway, on simulated nodes."""

import os
import subprocess
import types

import httpx
import pytest
from harness import ROOT, wait_until
from harness.fleet import Fleet
from playwright.sync_api import expect

ADDRESS = "127.0.0.1:18470"


@pytest.fixture
def gateway():
    with Fleet(120) as fleet:
        settings = {
            "CUBE_HOME": str(fleet.home),
            "CUBE_API_LISTEN": ADDRESS,
            "CUBE_API_LISTEN_TLS": "off",
        }
        api = fleet.enter_context(
            subprocess.Popen(ROOT / "build/bin/cube-api", env=os.environ | settings)
        )
        fleet.callback(api.kill)
        wait_until(lambda: subprocess.run(["curl", "-sf", f"{ADDRESS}/health"]).returncode == 0)
        key = (fleet.home / "admin.key").read_text().strip()
        yield types.SimpleNamespace(fleet=fleet, api_url=f"http://{ADDRESS}", key=key)


def test_five_thousand_sandboxes_are_listed_searched_and_kept_live(gateway, new_dashboard):
    gateway.fleet.play("create", 5000)
    dashboard = new_dashboard(gateway)
    page = dashboard.page
    dashboard.sign_in(gateway.key)
    dashboard.see("1–50 of 5,000")
    expect(page.get_by_role("definition").first).to_have_text("5,000")
    assert page.locator("*").count() < 1500
    dashboard.button("Next").click()
    dashboard.see("51–100 of 5,000")
    dashboard.audit("many")

    gateway.fleet.play("kill", 10)
    dashboard.see("51–100 of 4,990")
    expect(dashboard.button("Next")).to_be_focused()
    [oldest] = httpx.get(
        f"{gateway.api_url}/v2/sandboxes?order=asc&limit=1", headers={"X-API-Key": gateway.key}
    ).json()
    page.get_by_label("Search sandboxes").fill(oldest["sandboxID"])
    dashboard.see("1–1 of 1")
    expect(dashboard.link(oldest["sandboxID"])).to_be_visible()
    dashboard.link("Nodes").click()
    dashboard.see("1–50 of 120")
    dashboard.audit("many-nodes")
    assert dashboard.problems == []
