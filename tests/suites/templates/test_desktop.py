"""The template desktop, through the official SDKs and through its gate."""

import json
from pathlib import Path

import e2b
import e2b_desktop
from harness import scaled, wait_until
from harness.examples import run_as
from playwright.sync_api import expect


def await_window(box, title):
    # xdotool fails if any window goes while it searches.
    search = f"xdotool search --onlyvisible --name {title}"
    box.commands.run(f"until {search}; do sleep 0.3; done", timeout=scaled(120))


def type_through_vnc(visitor, url, box, command):
    visitor.goto(url)
    expect(visitor.locator("html.noVNC_connected")).to_be_attached()
    box.commands.run("xfce4-terminal --maximize --title ready", background=True, timeout=0)
    await_window(box, "ready")
    visitor.locator("canvas").click()
    visitor.keyboard.type(f"{command} | tee out\n", delay=30)
    return wait_until(lambda: box.files.exists("out") and box.files.read("out"))


def test_the_javascript_sdk(team, visitor):
    seen = json.loads(run_as(team, Path(__file__).parent, "node", "desktop.mjs"))
    assert seen["size"] == {"width": 1100, "height": 700}
    assert seen["cursor"] == {"x": 123, "y": 456}
    assert (seen["typed"], seen["screenshot"]) == ("typed 42\n", "PNG")
    assert "Terminal" in seen["title"]

    visitor.goto(seen["stream"].replace("password=", "password=wrong"))
    expect(visitor.locator("#noVNC_status")).to_contain_text("password")
    box = e2b.Sandbox.connect(seen["id"], api_key=team.key)
    assert type_through_vnc(visitor, seen["stream"], box, "whoami") == "user\n"


def test_the_python_sdk(cluster, web):
    with e2b_desktop.Sandbox.create(timeout=600) as desktop:
        assert desktop.get_screen_size() == (1024, 768)
        desktop.files.write("page.html", "<title>Opened</title>")
        desktop.launch("google-chrome", "page.html")
        desktop.files.write("note.txt", "hello")
        desktop.open("note.txt")
        for title in "Opened", "note.txt":
            await_window(desktop, title)
        assert desktop.screenshot().startswith(b"\x89PNG")
        for _ in range(2):
            desktop.stream.start()
            assert "noVNC" in web.get(desktop.stream.get_url()).text
            desktop.stream.stop()
            desktop.commands.run(
                "while pgrep -x x11vnc || ss -Htl sport = 6080 | grep -q .; do sleep 0.1; done"
            )


def test_the_desktop_opens_in_a_browser_with_no_sdk(cluster, visitor):
    with e2b.Sandbox.create("desktop", timeout=600, envs={"DESKTOP_SIZE": "1200x750"}) as box:
        url = f"https://{box.get_host(6901)}/?token={box._envd_access_token}"
        assert "1200 x 750" in type_through_vnc(visitor, url, box, "xrandr")
        assert "token" not in visitor.url
        ports = box.commands.run("ss -Htln | awk '{print $4}' | sort").stdout.split()
        assert ports == ["127.0.0.1:6901", "127.0.0.1:6902"]
