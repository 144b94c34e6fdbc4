"""Every tool of MCP, the browser's among them."""

import json

import pytest
from harness.mcp import PNG, connect, tour

PAGE = """<meta charset="utf-8"><title>Form</title>
<form action="done.html"><input name="q" aria-label="Query">
<select name="size" aria-label="Size"><option>S<option>L</select><button>Go</button></form>
<a href="done.html?tab" target="_blank">New tab</a>"""
TRICKY = "--help 'a' \"b\" $(c) ü"


@pytest.mark.parametrize(
    ("transport", "mode", "template"),
    [("http", "legacy", "browser"), ("stdio", "auto", "all-in-one")],
)
def test_the_official_client_calls_every_tool(cluster, team, web, transport, mode, template):
    with connect(cluster, transport, mode, team.key) as tools:
        box = {"sandbox_id": tools.data("create_sandbox", template=template)["sandbox_id"]}
        has_interpreter = template == "all-in-one"
        tour(
            cluster,
            tools,
            box["sandbox_id"] if has_interpreter else team.create(templateID="code-interpreter-v1"),
        )

        tools.call("write_file", **box, path="index.html", content=PAGE)
        tools.call("write_file", **box, path="done.html", content="<h1>Done</h1>")
        home = "file:///home/user/index.html"
        assert 'textbox "Query"' in tools.text("browser_navigate", **box, url=home)
        tools.call("browser_fill", **box, selector="select", text="L")
        tools.call("browser_fill", **box, selector='role=textbox[name="Query"]', text=TRICKY)
        assert 'heading "Done"' in tools.text("browser_press", **box, key="Enter")
        query = "[...new URLSearchParams(location.search).values()]"
        assert json.loads(tools.text("browser_evaluate", **box, expression=query)) == [TRICKY, "L"]

        tools.call("browser_navigate", **box, url=home)
        assert "done.html?tab" in tools.text("browser_click", **box, selector="text=New tab")
        assert "done.html?tab" in tools.text("browser_read", **box)
        assert tools.image("browser_screenshot", **box).startswith(PNG)
        assert tools.called == tools.listed()

        assert "nowhere is not defined" in tools.failure(
            "browser_evaluate", **box, expression="nowhere"
        )
        assert "REFUSED" in tools.failure("browser_navigate", **box, url="http://localhost:8123")
        url = tools.data("expose_port", **box, port=9222, with_token=True)["url"]
        assert "Chrome/" in web.get(url.replace("/?", "/json/version?")).json()["Browser"]
