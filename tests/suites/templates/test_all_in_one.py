"""The templates all-in-one and vscode."""

import uuid

from e2b_code_interpreter import Sandbox
from harness import ROOT, scaled, wait_until
from playwright.sync_api import expect


def create(template):
    return Sandbox.create(template, timeout=3600, request_timeout=scaled(240))


def url_of(box, port, scheme="https"):
    return f"{scheme}://{box.get_host(port)}/?token={box._envd_access_token}"


def open_in_editor(visitor, box, *path):
    visitor.goto(url_of(box, 13337))
    for name in path:
        visitor.get_by_role("treeitem", name=name, exact=True).click()
    return visitor.locator(".editor-instance .view-lines")


def test_a_download_is_seen_by_the_shell_the_interpreter_and_the_editor(
    cluster, playwright, visitor
):
    content = f"report-{uuid.uuid4().hex}"
    with create("all-in-one") as box:
        box.files.write("/tmp/site/index.html", '<a href="data" download="report.txt">Get it</a>')
        box.files.write("/tmp/site/data", content)
        box.commands.run("python3 -m http.server -d /tmp/site", background=True, timeout=0)
        box.commands.run("until curl -s localhost:8000; do sleep 0.1; done")

        browser = playwright.chromium.connect_over_cdp(
            url_of(box, 9222, "wss"), no_defaults=True, timeout=scaled(120_000)
        )
        page = browser.contexts[0].pages[0]
        page.goto("http://localhost:8000")
        page.get_by_role("link").click()
        wait_until(lambda: box.files.exists("Downloads/report.txt"))

        assert box.commands.run("cat ~/Downloads/report.txt").stdout == content
        assert box.run_code("open('Downloads/report.txt').read()").text == content
        expect(open_in_editor(visitor, box, "Downloads", "report.txt")).to_have_text(content)
        visitor.screenshot(path=ROOT / "build/test-results/editor.png")

        # The browser that Playwright drives is the one on the desktop.
        page.evaluate("document.body.style.background = 'rgb(0, 128, 255)'")
        visitor.goto(url_of(box, 6901))
        visitor.wait_for_function("""() => String(document.querySelector('#noVNC_container canvas')
            ?.getContext('2d').getImageData(300, 500, 1, 1).data).match(/^[0-3],12[6-9],25[2-5]/)""")

        visitor.screenshot(path=ROOT / "build/test-results/desktop.png")

        packages = "chromium xfwm4 node-typescript zstd"
        assert (
            box.commands.run(f"dpkg --audit; dpkg -s {packages} | grep -c 'ok installed'").stdout
            == "4\n"
        )


def test_the_editor_saves_files_and_runs_commands(cluster, visitor):
    with create("vscode") as box:
        box.files.write("note.txt", "old")
        text = open_in_editor(visitor, box, "note.txt")
        expect(text).to_have_text("old")
        text.click()
        visitor.keyboard.type("er")
        visitor.keyboard.press("Control+s")
        wait_until(lambda: box.files.read("note.txt") == "older")

        visitor.keyboard.press("Control+Backquote")
        box.commands.run("until ps -eo tty,comm | grep 'pts.*bash'; do sleep 0.1; done")
        visitor.locator(".terminal.xterm").click()
        visitor.keyboard.type("echo $E2B_SANDBOX_ID | tee id\n", delay=30)
        wait_until(lambda: box.files.exists("id") and box.sandbox_id in box.files.read("id"))
