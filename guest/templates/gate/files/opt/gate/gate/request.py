"""The head of an HTTP/1.1 request. The proxy has already checked its form."""

from dataclasses import dataclass
from http import HTTPStatus


class Refusal(Exception):
    """A reply of the gate's own, in place of the service's."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}


def _head(first_line: str, headers: dict[str, str]) -> bytes:
    lines = [first_line, *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode("latin-1")


def reply(status: int, body: bytes, headers: dict[str, str]) -> bytes:
    own = {
        "Content-Type": "text/plain; charset=utf-8",
        "Content-Length": str(len(body)),
        "Cache-Control": "no-store",
        "Connection": "close",
    }
    return _head(f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", own | headers) + body


@dataclass
class Request:
    method: str
    path: str
    query: str
    headers: dict[str, str]  # by lower-case name

    @classmethod
    def parse(cls, head: bytes) -> "Request":
        first, *lines = head.decode("latin-1").removesuffix("\r\n\r\n").split("\r\n")
        words = first.split(" ")
        if len(words) != 3 or not words[1].startswith("/"):
            raise Refusal(400, "This is not an HTTP request.")
        headers: dict[str, str] = {}
        for line in lines:
            name, _, value = line.partition(":")
            name, value = name.lower(), value.strip()
            joint = "; " if name == "cookie" else ", "
            headers[name] = headers[name] + joint + value if name in headers else value
        path, _, query = words[1].partition("?")
        return cls(words[0], path, query, headers)

    @property
    def target(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path

    @property
    def is_upgrade(self) -> bool:
        return "upgrade" in self.headers

    @property
    def origin(self) -> str:
        """The scheme and host by which the client came."""
        scheme = self.headers.get("x-forwarded-proto", "http")
        return f"{scheme}://{self.headers.get('x-forwarded-host') or self.headers.get('host')}"

    def encode(self, replaced: dict[str, str]) -> bytes:
        connection = {"connection": "Upgrade" if self.is_upgrade else "close"}
        return _head(f"{self.method} {self.target} HTTP/1.1", self.headers | replaced | connection)
