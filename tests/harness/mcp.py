"""The official MCP SDK's client, for tests that are not coroutines, and a tour of the tools."""

import base64
import contextlib
import ssl
from pathlib import PurePosixPath

import httpx
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.oauth import BearerAuth

from .waiting import scaled, wait_until

PNG = b"\x89PNG\r\n\x1a\n"


class Tools:
    def __init__(self, portal, client):
        self.portal, self.client = portal, client
        self.called = set()

    def listed(self):
        return {tool.name for tool in self.portal.call(self.client.list_tools).tools}

    def begin(self, tool, on_progress=None, **arguments):
        """A future of the result. Cancelling it cancels the call."""
        return self.portal.start_task_soon(
            self.client.call_tool, tool, arguments, scaled(240), on_progress
        )

    def call(self, tool, **arguments):
        """The result of a call that must succeed."""
        result = self.begin(tool, **arguments).result()
        assert not result.is_error, f"{tool}: {text_of(result)}"
        self.called.add(tool)
        return result

    def text(self, tool, **arguments):
        return text_of(self.call(tool, **arguments))

    def data(self, tool, **arguments):
        return self.call(tool, **arguments).structured_content

    def image(self, tool, **arguments):
        (image,) = [part for part in self.call(tool, **arguments).content if part.type == "image"]
        assert image.mime_type == "image/png"
        return base64.b64decode(image.data)

    def failure(self, tool, **arguments):
        """The text of a call that must fail."""
        result = self.begin(tool, **arguments).result()
        assert result.is_error, f"{tool}: {text_of(result)}"
        return text_of(result)


def text_of(result):
    return "\n".join(part.text for part in result.content if part.type == "text")


@contextlib.contextmanager
def connect(cluster, transport="http", mode="auto", key=None):
    key = key or cluster.key
    if transport == "http":
        client = Client(f"{cluster.api_url}/mcp", auth=BearerAuth(key), mode=mode)
    else:
        env = cluster.env | {"E2B_API_KEY": key}
        program = StdioServerParameters(command=str(cluster.bin / "cubectl"), args=["mcp"], env=env)
        client = Client(program, mode=mode)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(client):
        yield Tools(portal, client)


def tour(cluster, tools, interpreter_id):
    """Calls every tool but the browser's, and checks what each does."""
    made = tools.data("create_sandbox", env={"WHO": 'it\'s "me"'})
    box = {"sandbox_id": made["sandbox_id"]}
    assert tools.text("run_command", **box, command='echo "$WHO"') == 'it\'s "me"\n'

    tools.call("set_timeout", **box, timeout_seconds=7200)
    rows = tools.data("list_sandboxes")["sandboxes"]
    (row,) = [row for row in rows if row["sandbox_id"] == made["sandbox_id"]]
    assert (row["template"], row["state"]) == ("base", "running")

    path = PurePosixPath("site/a b&c=ü?.txt")
    tools.call("write_file", **box, path=str(path), content="first")
    assert f'user 5 "/home/user/{path}"' in tools.text("list_files", **box, path="site")

    kernel = {"sandbox_id": interpreter_id}
    tools.call("run_code", **kernel, code="import matplotlib.pyplot as plt; n = 41")
    assert tools.text("run_code", **kernel, code="print('out'); n + 1") == "out\n\n42"
    assert tools.image("run_code", **kernel, code="plt.plot([1, n]); plt.show()").startswith(PNG)

    checkpoint = tools.data("checkpoint_sandbox", **box)["checkpoint_id"]
    tools.call("write_file", **box, path=str(path), content="second")
    (child,) = tools.data("fork_sandbox", **box)["sandbox_ids"]
    tools.call("rollback_sandbox", **box, checkpoint_id=checkpoint)
    assert tools.text("read_file", **box, path=str(path)) == "first"
    assert tools.text("read_file", sandbox_id=child, path=str(path)) == "second"

    server = "python3 -m http.server 8000 --directory site"
    assert tools.data("run_command", **box, command=server, background=True)["pid"]
    url = tools.data("expose_port", **box, port=8000)["url"]
    trust = ssl.create_default_context(cafile=cluster.home / "tls/ca.pem")
    wait_until(lambda: "Directory listing" in httpx.get(url, verify=trust).text, "the server")

    for sandbox_id in made["sandbox_id"], child:
        tools.call("kill_sandbox", sandbox_id=sandbox_id)
        assert cluster.api("GET", f"/sandboxes/{sandbox_id}").status_code == 404
