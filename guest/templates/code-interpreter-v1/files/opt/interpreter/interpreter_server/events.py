"""Jupyter's messages as the lines of E2B's reply."""

import time
from typing import Any

from .kernel import Message

Event = dict[str, Any]

FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/data": "data",
    "e2b/chart": "chart",
}


def error(name: str, value: str, traceback: str = "") -> Event:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def error_of(content: Message) -> Event:
    lines = content.get("traceback", [])
    return error(content.get("ename", ""), content.get("evalue", ""), "\n".join(lines))


def _result(bundle: Message, main: bool) -> Event:
    known = {FORMATS[kind]: value for kind, value in bundle.items() if kind in FORMATS}
    text = known.get("text")
    if isinstance(text, str) and len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        known["text"] = text[1:-1]  # clients expect a string without its quotes
    extra = {kind: value for kind, value in bundle.items() if kind not in FORMATS}
    return {"type": "result", "is_main_result": main, "extra": extra} | known


def translate(message: Message) -> Event | None:
    content = message["content"]
    match message["msg_type"]:
        case "stream":
            return {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
        case "execute_result" | "display_data" as kind:
            return _result(content["data"], kind == "execute_result")
        case "execute_input":
            return {"type": "number_of_executions", "execution_count": content["execution_count"]}
        case "error":
            return error_of(content)
    return None
