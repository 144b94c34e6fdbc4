"""Hostile text, hostile pages, and things that go away."""

import datetime

from e2b import Sandbox
from harness import Api, scaled, wait_until
from playwright.sync_api import expect

HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;<svg onload=alert(2)> ${1} %41#?"


def test_names_metadata_logs_and_file_names_show_as_text(dashboard, team):
    page = dashboard.page

    def shows_as_text(text=HOSTILE):
        dashboard.see(text)
        assert page.locator("main :is(img, [onload]), dialog img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    box = team.create(metadata={HOSTILE: HOSTILE, "long": "w" * 20000, "flip": "\u202eabc"})
    team.new_key(name=HOSTILE)
    sandbox = Sandbox.connect(box, api_key=team.key)
    sandbox.files.write(f"{HOSTILE}/{HOSTILE}.html", f"<script>alert(3)</script>{HOSTILE}")
    sandbox.commands.run(f"touch {'w' * 255} $'\\xff\\n' # {HOSTILE}")
    dashboard.sign_in(team.key)
    shows_as_text()
    dashboard.link(box).click()
    shows_as_text()
    dashboard.link("Logs").click()
    shows_as_text(f"# {HOSTILE}")
    dashboard.link("Files").click()
    shows_as_text("w" * 255)
    dashboard.audit("hostile")
    dashboard.button(HOSTILE).click()
    dashboard.button(f"{HOSTILE}.html").click()
    shows_as_text("<script>alert(3)</script>")
    with page.expect_download() as download:
        dashboard.submit("Download")
    assert download.value.path().read_text().endswith(HOSTILE)
    page.set_input_files("[type=file]", {"name": HOSTILE, "mimeType": "text/html", "buffer": b"up"})
    expect(dashboard.button(HOSTILE)).to_be_visible()
    assert sandbox.files.read(f"{HOSTILE}/{HOSTILE}") == "up"
    dashboard.link("API keys").click()
    expect(dashboard.row(HOSTILE)).to_be_visible()
    shows_as_text()
    assert dashboard.problems == []

    dashboard.go("sandboxes/%3Cimg%20src=x%3E/..%2F..")
    shows_as_text("<img src=x>")
    dashboard.see("This sandbox is gone")
    dashboard.go("%E0%A4%A")
    dashboard.see("No such page")
    assert "TrustedHTML" in page.evaluate(
        "() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.message } }"
    )


PRYING_PAGE = """<body><script type=module>
const tries = {
  storage: () => sessionStorage.key(0).length,
  referrer: () => document.referrer,
  parent: () => parent.sessionStorage.getItem('key'),
  navigate: () => top !== window && (top.location = 'about:blank'),
  api: async () => (await fetch('API/v2/sandboxes', {credentials: 'include'})).status,
}
for (const [name, attempt] of Object.entries(tries))
  try { document.body.append(`${name}=${await attempt()};`) }
  catch { document.body.append(`${name} refused;`) }
</script>"""


def test_a_sandboxs_page_gets_nothing_of_the_dashboards(dashboard, team):
    box = team.create()
    sandbox = Sandbox.connect(box, api_key=team.key)
    sandbox.files.write("index.html", PRYING_PAGE.replace("API", dashboard.cluster.api_url))
    sandbox.commands.run("python3 -m http.server 8000", background=True, timeout=0)
    dashboard.sign_in(team.key, f"sandboxes/{box}/ports")
    dashboard.button("8000").click()
    expect(dashboard.page.frame_locator("iframe").locator("body")).to_contain_text(
        "storage refused;referrer=;parent refused;navigate refused;api refused;"
    )
    with dashboard.page.context.expect_page() as opened:
        dashboard.link("Open in a new tab").click()
    assert opened.value.evaluate("[opener, sessionStorage.length]") == [None, 0]
    assert dashboard.page.context.cookies() == []


def test_ports_by_path_work_but_never_on_the_dashboards_origin(new_cluster, new_dashboard):
    cluster = new_cluster()

    def restart_with(origin):
        cluster.kill("api")
        cluster.env["CUBE_DASHBOARD_PORT_URL"] = origin + "/sandbox/{id}/{port}"
        cluster.up()

    dashboard = new_dashboard(cluster)
    restart_with(cluster.proxy_url)
    dashboard.sign_in(cluster.key, f"sandboxes/{Api(cluster).create()}")
    dashboard.type("echo by-path-$?", "by-path-0")
    restart_with(cluster.api_url)
    dashboard.page.reload()
    dashboard.see("would share this page's origin")


def test_a_wrong_key_and_an_expired_one_are_said_with_a_way_on(dashboard, team):
    page = dashboard.page
    page.goto(dashboard.url)
    for key, words in ("e2b_wrong", "key"), ("ключ", "That is not an API key"):
        page.get_by_label("API key").fill(key)
        dashboard.button("Sign in").click()
        expect(page.get_by_role("alert")).to_contain_text(words)

    doomed = team.new_key()
    dashboard.sign_in(doomed.key, "volumes")
    dashboard.button("New volume").click()
    team.call("DELETE", f"/api-keys/{doomed.key_id}")
    dashboard.see("Your sign-in has ended")
    assert page.evaluate("sessionStorage.length") == page.get_by_role("dialog").count() == 0

    soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=scaled(5))
    brief = team.new_key(expiresAt=soon.isoformat())
    wait_until(lambda: brief.send("GET", "/me").status_code == 401)
    page.evaluate("key => sessionStorage.setItem('key', key)", brief.key)
    page.reload()
    dashboard.see("Your sign-in has ended. The API key has expired.")
    dashboard.audit("expired")
    page.get_by_label("API key").fill(team.key)
    dashboard.button("Sign in").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Volumes")


def test_a_refusal_is_shown_in_the_form_that_caused_it(dashboard, operator):
    team = operator.new_team(quota={"timeoutSeconds": 600})
    dashboard.sign_in(team.key)
    dashboard.button("New sandbox").click()
    alert = dashboard.page.get_by_role("dialog").get_by_role("alert")
    for metadata, words in ("oops", '"oops" is not KEY=VALUE'), ("", "600"):
        dashboard.page.get_by_label("Metadata").fill(metadata)
        dashboard.button("Create").click()
        expect(alert).to_contain_text(words)


def test_a_dead_sandbox_is_said_with_a_way_on(dashboard, team):
    box = team.create()
    dashboard.sign_in(team.key, f"sandboxes/{box}")
    dashboard.type("echo alive-$?", "alive-0")
    team.call("DELETE", f"/sandboxes/{box}")
    dashboard.see("This sandbox is gone")
    dashboard.audit("gone")
    dashboard.link("Go to the sandboxes").click()
    dashboard.see("No sandboxes")


def test_a_lost_connection_is_said_and_recovered_from(new_cluster, new_dashboard):
    cluster = new_cluster()
    dashboard = new_dashboard(cluster)
    dashboard.sign_in(cluster.key, f"sandboxes/{Api(cluster).create()}")
    dashboard.type("kept=yes; echo set-$kept", "set-yes")
    for program, words in ("api", "connection to the gateway is lost"), ("scheduler", "scheduler"):
        cluster.kill(program)
        expect(dashboard.page.locator("main > [role=alert]")).to_contain_text(words)
        cluster.up()
        expect(dashboard.button("Retry now")).to_have_count(0)
    cluster.kill("proxy")
    cluster.kill("api")
    dashboard.button("Reconnect").click()
    dashboard.see("The sandbox cannot be reached at http://49983-")
    dashboard.button("Retry now").click()
    dashboard.audit("lost")
    cluster.up()
    dashboard.button("Reconnect").click()
    dashboard.type("echo still-$kept", "still-yes")


def test_input_that_the_shell_does_not_take_is_bounded(dashboard, team):
    page, held = dashboard.page, []
    dashboard.sign_in(team.key, f"sandboxes/{team.create()}")
    dashboard.type(
        "stty raw -echo; echo ready-$((6*7)); echo got-$(head -c 1000001 | wc -c)", "ready-42"
    )
    page.route("**/SendInput", lambda route: held.append(route))
    page.keyboard.type("a")
    wait_until(lambda: page.wait_for_timeout(10) or held)
    for size in 1_000_000, 100_000:
        page.keyboard.insert_text("b" * size)
    dashboard.see("Input was dropped")
    assert len(held) == 1
    held[0].continue_()
    page.unroute("**/SendInput")
    expect(page.locator(".xterm-rows")).to_contain_text("got-1000001")
    dashboard.button("Dismiss").click()
    dashboard.type("echo left-$((6*7))", "left-42")
    expect(page.locator(".xterm-rows")).not_to_contain_text("bbb")


def test_a_build_without_xterm_says_what_to_do(dashboard, team):
    def without_terminal(route):
        route.fulfill(json=route.fetch().json() | {"hasTerminal": False})

    dashboard.page.route("**/settings.json", without_terminal)
    dashboard.sign_in(team.key, f"sandboxes/{team.create()}")
    dashboard.see("This gateway was built without xterm.js")
    assert dashboard.problems == []
