"""What people do with the dashboard, in real Chromium."""

import fcntl
import os
import subprocess
import sys

from e2b import Sandbox
from harness import ROOT, scaled, wait_until
from harness.templates import Templates
from playwright.sync_api import expect


def test_from_sign_in_to_kill(dashboard, team):
    page = dashboard.page
    requests = []
    page.on("request", lambda request: requests.append((request.url, str(request.headers))))
    page.goto(dashboard.url)
    dashboard.audit("sign-in")
    dashboard.sign_in(team.key)
    dashboard.see("No sandboxes")

    dashboard.button("New sandbox").click()
    page.get_by_label("Metadata").fill("owner=ann")
    page.get_by_label("Environment").fill("GREETING=héllo")
    dashboard.audit("create")
    dashboard.submit("Create")
    [box] = team.sandbox_ids(metadata="owner=ann")
    expect(page.get_by_role("heading", level=1)).to_have_text(box)
    dashboard.type("echo $GREETING-$((6*7)) ünï", "héllo-42 ünï")
    dashboard.type(r"printf '\e[38;2;255;170;0m%s\e[m\n' amb{er,}", "amber")
    expect(page.get_by_text("amber", exact=True)).to_have_css("color", "rgb(255, 170, 0)")
    dashboard.type("python3 -m http.server 8000 2>/dev/null &", "Serving HTTP")
    dashboard.audit("terminal")

    dashboard.link("Files").click()
    expect(page.get_by_label("Folder")).to_have_value("/home/user")
    content = b"<link rel=icon href=data:,><h1>Served from inside</h1>"
    with page.expect_file_chooser() as chooser:
        dashboard.button("Upload").click()
    chooser.value.set_files({"name": "index.html", "mimeType": "text/html", "buffer": content})
    dashboard.see("Uploaded 1 file")
    with page.expect_download() as download:
        dashboard.row("index.html").get_by_role("button", name="Download").click()
    assert download.value.path().read_bytes() == content
    dashboard.audit("files")

    dashboard.link("Ports").click()
    dashboard.button("8000").click()
    expect(page.frame_locator("iframe").get_by_role("heading")).to_have_text("Served from inside")
    dashboard.audit("ports")

    dashboard.link("Checkpoints").click()
    dashboard.button("New checkpoint").click()
    page.get_by_label("Name").fill("served")
    dashboard.submit("Save")
    dashboard.link("Terminal").click()
    dashboard.type("rm index.html; echo removed-$?", "removed-0")
    dashboard.link("Checkpoints").click()
    dashboard.button("Changes").click()
    expect(dashboard.row("/home/user/index.html")).to_contain_text("removed")
    dashboard.audit("changes")
    dashboard.submit("Close")
    dashboard.button("Roll back").click()
    dashboard.submit("Roll back")
    dashboard.link("Terminal").click()
    dashboard.type("cat index.html", "Served from inside")

    dashboard.button("Kill").click()
    dashboard.submit("Kill")
    dashboard.see("No sandboxes")
    assert team.state(box) is None
    assert dashboard.problems == []
    proxy = f".cubicle.localhost:{dashboard.cluster.port + 1}/"
    for url, headers in requests:
        own = url.startswith(dashboard.cluster.api_url + "/")
        assert own or (f"-{box}{proxy}" in url and team.key not in headers), url
        assert team.key not in url


def test_the_shell_follows_the_window_and_outlasts_a_reload(dashboard, team):
    dashboard.sign_in(team.key, f"sandboxes/{team.create()}")
    rows = dashboard.page.locator(".xterm-rows > div")
    dashboard.type("kept=yes; echo set-$kept", "set-yes")
    before = rows.count()
    dashboard.page.set_viewport_size({"width": 1280, "height": 1000})
    wait_until(lambda: rows.count() > before)
    dashboard.type("echo rows-$(stty size)", f"rows-{rows.count()} ")
    dashboard.page.reload()
    dashboard.type("echo still-$kept", "still-yes")
    dashboard.page.keyboard.type("exit 3\n")
    dashboard.see("The shell has ended (exit status 3)")
    dashboard.button("New shell").click()
    dashboard.type("echo new-${kept:-shell}", "new-shell")
    assert dashboard.problems == []


def test_over_https_sandboxes_are_reached_over_https(dashboard, team):
    box, port = team.create(), dashboard.cluster.port
    dashboard.url = f"https://localhost:{port + 2}/dashboard/"
    with dashboard.page.expect_request("**/process.Process/Start") as started:
        dashboard.sign_in(team.key, f"sandboxes/{box}")
    assert started.value.url.startswith(f"https://49983-{box}.cubicle.localhost:{port + 3}/")
    dashboard.type("seq 100000; echo flood-$?", "flood-0")
    assert dashboard.problems == []


def test_one_sandboxs_tabs_and_its_tree(dashboard, team):
    page = dashboard.page
    box = team.create(allow_internet_access=False, metadata={"job": "nightly-eval"})
    target = f"/sandboxes/{box}"
    sandbox = Sandbox.connect(box, api_key=team.key)
    sandbox.commands.run("curl -sm 1 http://blocked.example; echo from-the-sdk")
    sandbox.commands.run("timeout 4 sha256sum /dev/zero", background=True)
    first = team.call("POST", f"{target}/snapshots", {"name": "installed"})["id"]
    for name in "first-try", "first-try-fixed":
        team.call("POST", f"{target}/snapshots", {"name": name})
    dashboard.sign_in(team.key, f"sandboxes/{box}/logs")
    dashboard.see("echo from-the-sdk")
    dashboard.audit("logs")
    dashboard.link("Network").click()
    expect(dashboard.row("blocked.example").first).to_contain_text("denied")
    dashboard.audit("network")
    dashboard.link("Metrics").click()
    wait_until(lambda: len(team.call("GET", f"{target}/metrics")) > 2)
    for plot in "CPU", "Memory":
        expect(page.get_by_role("img", name=f"{plot}: latest")).to_be_visible()
    dashboard.audit("metrics")

    team.call("POST", f"{target}/rollback", {"snapshotID": first})
    team.call("POST", f"{target}/snapshots", {"name": "second-try"})
    dashboard.link("Checkpoints").click()
    expect(page.locator(".tree .tree strong")).to_have_text(["first-try", "first-try-fixed"])
    expect(page.locator(".head strong")).to_have_text("second-try")
    dashboard.audit("checkpoints")

    dashboard.button("Fork").click()
    page.get_by_label("Copies").fill("2")
    dashboard.submit("Fork")
    expect(page.get_by_role("dialog").get_by_role("link")).to_have_count(2)
    assert len(team.sandbox_ids()) == 3
    dashboard.submit("Close")
    dashboard.link("Terminal").click()
    dashboard.type("echo before-$?", "before-0")
    dashboard.button("Pause").click()
    dashboard.see("This sandbox is paused")
    assert team.state(box) == "paused"
    dashboard.button("Resume").click()
    dashboard.submit("Resume")
    dashboard.type("echo after-$?", "after-0")
    dashboard.link("Snapshots").click()
    dashboard.row("second-try").get_by_role("button", name="Delete").click()
    dashboard.submit("Delete")
    expect(page.get_by_role("row")).to_have_count(4)
    dashboard.audit("snapshots")
    dashboard.row("installed").get_by_role("button", name="New sandbox").click()
    dashboard.submit("Create")
    dashboard.link("Checkpoints").click()
    expect(page.locator(".head strong")).to_have_text("installed")
    assert dashboard.problems == []


def test_the_lists_are_live(dashboard, team, tmp_path):
    page = dashboard.page
    dashboard.sign_in(team.key)
    dashboard.see("No sandboxes")
    jobs = "code-review", "data-analysis", "nightly-eval", "rl-rollout", "docs-build", "web-scrape"
    owners = "ann", "bo", "chen"
    boxes = [team.create(metadata={"job": j, "owner": owners[n % 3]}) for n, j in enumerate(jobs)]
    expect(dashboard.row(boxes[1])).to_contain_text("running")
    team.call("POST", f"/sandboxes/{boxes[1]}/pause", {})
    expect(dashboard.row(boxes[1])).to_contain_text("paused")
    dashboard.audit("sandboxes")
    page.set_viewport_size({"width": 400, "height": 760})
    dashboard.audit("narrow")
    page.set_viewport_size({"width": 1280, "height": 760})

    dashboard.link("Templates").click()
    expect(dashboard.row("base")).to_contain_text("Built in")
    templates = Templates(dashboard.cluster, tmp_path, team.key)
    templates.build(
        name="tools", dockerfile="FROM template:base\nRUN seq 250 && echo built-$((1+1))\n"
    )
    templates.build(name="broken", dockerfile="FROM template:base\nRUN exit 9\n", fails=True)
    expect(dashboard.row("broken")).to_contain_text("error")
    dashboard.audit("templates")
    dashboard.row("tools").get_by_role("link").click()
    dashboard.see("built-2")
    expect(page.get_by_label("The build log").get_by_text("137", exact=True)).to_have_count(1)
    dashboard.audit("template")
    dashboard.button("New sandbox").click()
    dashboard.submit("Create")
    expect(page.locator(".facts")).to_contain_text("running")
    page.go_back()
    dashboard.see("built-2")
    page.go_back()
    dashboard.row("broken").get_by_role("link").click()
    expect(page.locator(".notice")).to_contain_text("9")
    dashboard.button("Delete").click()
    dashboard.submit("Delete")
    expect(dashboard.row("tools")).to_be_visible()
    expect(dashboard.row("broken")).to_have_count(0)

    dashboard.link("Volumes").click()
    dashboard.button("New volume").click()
    page.get_by_label("Name").fill("datasets")
    page.get_by_label("Size").fill("64")
    dashboard.submit("Create")
    expect(dashboard.row("datasets")).to_contain_text("64 MiB")
    dashboard.audit("volumes")
    dashboard.button("Delete").click()
    dashboard.submit("Delete")
    assert team.call("GET", "/volumes") == []

    dashboard.link("API keys").click()
    dashboard.button("New key").click()
    page.get_by_label("Name").fill("ci")
    dashboard.submit("Create")
    key = page.get_by_role("dialog").locator("code").inner_text()
    assert dashboard.cluster.api("GET", "/me", key=key).json()["role"] == "member"
    dashboard.submit("Close")
    expect(dashboard.row("member")).to_be_visible()
    dashboard.audit("keys")
    dashboard.row("member").get_by_role("button", name="Revoke").click()
    dashboard.submit("Revoke")
    assert dashboard.cluster.api("GET", "/me", key=key).status_code == 401
    assert dashboard.problems == []


def test_an_operator_sees_nodes_and_usage(dashboard, cluster, sandbox, backend):
    dashboard.sign_in(cluster.key, "nodes")
    expect(dashboard.row(backend)).to_contain_text("ready")
    dashboard.audit("nodes")
    wait_until(lambda: cluster.api("GET", "/teams/default/usage").json()["cpuSeconds"] > 0)
    dashboard.link("Usage").click()
    plot = dashboard.page.get_by_role("img", name="CPU-hours")
    expect(plot).to_be_visible()
    assert not plot.get_attribute("aria-label").endswith("highest 0")
    expect(dashboard.row("default")).to_be_visible()
    dashboard.audit("usage")
    dashboard.page.get_by_label("Period").select_option("Last 7 days")
    expect(plot.locator("rect")).to_have_count(8)
    assert dashboard.problems == []


def test_a_viewer_is_offered_nothing_that_it_may_not_do(dashboard, team):
    box = team.create()
    dashboard.sign_in(team.new_key(role="viewer").key)
    dashboard.link(box).click()
    expect(dashboard.link("Metrics")).to_have_attribute("aria-current", "page")
    dashboard.link("Terminal").click()
    dashboard.see("This needs the member role")
    assert dashboard.page.get_by_role("main").get_by_role("button").count() == 0
    assert dashboard.link("API keys").count() == dashboard.link("Nodes").count() == 0
    dashboard.go("keys")
    dashboard.see("This needs the admin role")
    assert dashboard.problems == []


def test_the_playground_shows_a_chart_and_sdk_calls_that_do_the_same(dashboard, team):
    page = dashboard.page
    dashboard.sign_in(team.key, "playground")
    dashboard.button("Run").click()
    picture = page.get_by_role("img", name="Damped oscillation")
    expect(picture).to_be_visible(timeout=scaled(120) * 1000)
    dashboard.see("Done")
    assert picture.evaluate("image => image.naturalWidth") > 100
    dashboard.audit("playground")

    editor, output = page.get_by_label("Code", exact=True), page.get_by_label("Output")
    for code, shown in ("len(x)", "200"), ("1 / 0", "ZeroDivisionError"):
        expect(dashboard.button("Run")).to_be_enabled()
        editor.fill(code)
        editor.press("Control+Enter")
        expect(output).to_contain_text(shown)
    editor.fill("while True: print('y' * 10000, flush=True)")
    dashboard.button("Run").click()
    dashboard.see("the output is too long to show")
    assert len(team.sandbox_ids()) == 1

    editor.fill('''print(sum(map(ord, """a\\n"\\\\ `${b}`"""))) # ""''')
    dashboard.button("Run").click()
    expected = str(sum(map(ord, 'a\n"\\ `${b}`')))
    expect(output).to_have_text(expected)
    for sdk, command in (
        ("Python", [sys.executable]),
        ("JavaScript", ["node", "--input-type=module"]),
    ):
        page.get_by_label("SDK", exact=True).select_option(sdk)
        done = subprocess.run(
            command,
            input=page.get_by_label("SDK call").inner_text(),
            env=os.environ | {"E2B_API_KEY": team.key},
            cwd=ROOT / "tests",
            capture_output=True,
            text=True,
        )
        assert f"'{expected}\\n'" in done.stdout, done.stderr
    assert dashboard.problems == []


def test_the_making_of_a_built_in_is_shown_and_waited_for(unmade_cache, new_cluster, new_dashboard):
    name = "code-interpreter-v1"
    cluster = new_cluster(CUBE_CACHE=unmade_cache, CUBE_NODE_POOL=0)
    dashboard = new_dashboard(cluster)
    with open(unmade_cache / f"templates/.{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        dashboard.sign_in(cluster.key)
        dashboard.button("New sandbox").click()
        dashboard.page.get_by_label("Template or snapshot").fill(name)
        dashboard.button("Create").click()
        dashboard.see(f"is being made for its first use: {name}: starting…")
        dashboard.audit("making")
        dashboard.submit("Cancel")
        dashboard.link("Playground").click()
        dashboard.button("Run").click()
        dashboard.see("is being made for its first use")
    expect(dashboard.page.get_by_text("200 points")).to_be_visible(timeout=scaled(240) * 1000)
    assert len(cluster.api("GET", "/v2/sandboxes").json()) == 1


def test_the_keyboard_alone_is_enough(dashboard, team):
    page, keys = dashboard.page, dashboard.page.keyboard

    def reach(control, key="Tab"):
        expect(control).to_be_attached()
        for _ in range(40):
            if control.evaluate("element => element === document.activeElement"):
                return
            keys.press(key)
        raise AssertionError(f"{key} does not reach {control}")

    def press(control, key="Tab"):
        reach(control, key)
        keys.press("Enter")

    page.goto(dashboard.url)
    expect(page.get_by_label("API key")).to_be_focused()
    keys.type(team.key + "\n")
    press(dashboard.button("New sandbox"))
    press(dashboard.button("Create"))
    expect(page.locator(".xterm-rows")).to_contain_text("$")
    reach(page.get_by_label("Terminal input"))
    keys.type("echo typed-$?\n")
    expect(page.locator(".xterm-rows")).to_contain_text("typed-0")
    keys.press("Control+F6")
    expect(page.get_by_label("Screen reader")).to_be_focused()
    press(dashboard.link("Sandboxes"), "Shift+Tab")

    [box] = team.sandbox_ids()
    reach(dashboard.link(box))
    expect(dashboard.link(team.create())).to_be_visible()
    expect(dashboard.link(box)).to_be_focused()
    keys.press("Enter")
    press(dashboard.button("Kill"))
    keys.press("Escape")
    expect(dashboard.button("Kill")).to_be_focused()
    keys.press("Enter")
    press(page.get_by_role("dialog").get_by_role("button", name="Kill"))
    dashboard.see(f"Killed {box}")


def test_a_chosen_theme_wins_over_the_systems_and_is_kept(dashboard, team):
    dashboard.sign_in(team.key)
    body = dashboard.page.locator("body")
    expect(body).to_have_css("background-color", "rgb(247, 247, 250)")
    dashboard.page.get_by_label("Theme").select_option("Dark")
    dashboard.page.reload()
    expect(body).to_have_css("background-color", "rgb(12, 13, 18)")
