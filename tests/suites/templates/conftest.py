import shutil
import ssl

import httpx
import pytest
from harness import scaled
from playwright.sync_api import expect, sync_playwright


@pytest.fixture
def playwright():
    expect.set_options(timeout=scaled(120_000))
    with sync_playwright() as started:
        yield started


@pytest.fixture
def visitor(playwright):
    """A page in a browser outside any sandbox."""
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(ignore_https_errors=True, viewport={"width": 1280, "height": 800})
    page.set_default_timeout(scaled(120_000))
    yield page
    browser.close()


@pytest.fixture
def web(cluster):
    trust = ssl.create_default_context(cafile=cluster.home / "tls/ca.pem")
    with httpx.Client(verify=trust, timeout=scaled(240), trust_env=False) as client:
        yield client
