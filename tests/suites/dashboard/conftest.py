import os
import shutil

import pytest
from harness import ROOT, scaled
from playwright.sync_api import expect, sync_playwright

SHOTS = ROOT / "build/test-results/dashboard"
FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


class Dashboard:
    """One tab of Chromium. `problems` are its console's errors and its uncaught exceptions."""

    def __init__(self, page, cluster):
        self.page, self.cluster = page, cluster
        self.url = f"{cluster.api_url}/dashboard/"
        self.problems, self.crashes = [], []
        page.on(
            "console", lambda m: m.type == "error" and self.problems.append((m.text, m.location))
        )
        page.on("pageerror", lambda error: self.crashes.append(error.stack))

    def sign_in(self, key, place=""):
        self.page.goto(f"{self.url}#/{place}" if place else self.cluster.api_url)
        self.page.get_by_label("API key").fill(key)
        self.page.keyboard.press("Enter")
        expect(self.button("Sign out")).to_be_visible()

    def go(self, place):
        self.page.goto(f"{self.url}#/{place}")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def row(self, text):
        return self.page.get_by_role("row").filter(has_text=text)

    def see(self, text):
        expect(self.page.get_by_text(text).locator("visible=true").first).to_be_visible()

    def submit(self, name):
        """Presses a dialog's button, and waits for that dialog to close."""
        button = self.page.get_by_role("dialog").get_by_role("button", name=name, exact=True)
        button.click()
        expect(button).to_have_count(0)

    def type(self, command, output):
        """Types in the terminal, once it has a prompt."""
        screen = self.page.locator(".xterm-rows")
        expect(screen).to_contain_text("$")
        self.page.locator(".xterm-screen").click()
        self.page.keyboard.type(command + "\n")
        expect(screen).to_contain_text(output)

    def audit(self, name):
        """Runs axe-core in both themes, and keeps a screenshot of each."""
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate((ROOT / "tests/node_modules/axe-core/axe.min.js").read_text())
        for theme in "dark", "light":
            self.page.emulate_media(color_scheme=theme)
            self.page.screenshot(path=SHOTS / f"{name}-{theme}.png", caret="initial")
            # A preview's frame is the sandbox's page, not ours.
            result = self.page.evaluate("axe.run({iframes: false, preload: false})")
            assert result["passes"]
            serious = [
                (finding["id"], node["html"], node["failureSummary"])
                for finding in result["violations"]
                for node in finding["nodes"]
                if finding["impact"] in ("serious", "critical")
            ]
            assert not serious, f"{name}, {theme}"
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name


@pytest.fixture(scope="session")
def browser():
    expect.set_options(timeout=scaled(30) * 1000)
    with sync_playwright() as playwright:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("E2B_")}
        chromium = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=FLAGS, env=environment
        )
        yield chromium
        chromium.close()


@pytest.fixture
def new_dashboard(browser):
    # The clusters' certificates are from authorities of their own.
    options = {"viewport": {"width": 1280, "height": 760}, "ignore_https_errors": True}
    with browser.new_context(**options) as context:
        context.set_default_timeout(scaled(30) * 1000)
        opened = []

        def open_tab(cluster):
            opened.append(Dashboard(context.new_page(), cluster))
            return opened[-1]

        yield open_tab
        for tab in opened:
            assert not tab.crashes
            assert not [text for text, _ in tab.problems if "Content Security Policy" in text]


@pytest.fixture
def dashboard(new_dashboard, cluster):
    return new_dashboard(cluster)
