#!/usr/bin/env python3
"""An agent that answers a question about a CSV file by writing Python and reading what it prints.

usage: data_analysis.py --url http://localhost:8080/v1 --model NAME sales.csv "What sells best?"
"""

import argparse
import base64
import json
import os
import re
import urllib.request
from collections.abc import Callable
from pathlib import Path

from e2b_code_interpreter import Execution, Sandbox

Message = dict[str, str]
Model = Callable[[list[Message]], str]

TURNS_MAX = 12
OUTPUT_MAX = 4000
INSTRUCTIONS = """You analyse the file data.csv with Python, pandas and matplotlib. To run code, \
reply with one ```python block; you will get its output, and variables last between blocks. When \
you know the answer, give it with no code block."""


def chat_model(url: str, name: str) -> Model:
    """Any server with OpenAI's chat completions. Its key, if it needs one, is $MODEL_API_KEY."""

    def complete(messages: list[Message]) -> str:
        headers = {"Content-Type": "application/json"}
        if key := os.environ.get("MODEL_API_KEY"):
            headers["Authorization"] = f"Bearer {key}"
        body = json.dumps({"model": name, "messages": messages}).encode()
        request = urllib.request.Request(f"{url}/chat/completions", body, headers)
        with urllib.request.urlopen(request, timeout=600) as reply:
            return json.load(reply)["choices"][0]["message"]["content"]

    return complete


def describe(execution: Execution) -> str:
    parts = execution.logs.stdout + execution.logs.stderr
    parts += [f"{result.text}\n" for result in execution.results]
    if execution.error:
        parts.append(f"{execution.error.name}: {execution.error.value}")
    return "".join(parts)[-OUTPUT_MAX:] or "(no output)"


def analyse(model: Model, data: bytes, question: str) -> tuple[str, list[bytes]]:
    """The model's answer, and the charts that it drew, as PNGs."""
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": question}]
    charts: list[bytes] = []
    # The model's code sees the data, so it gets no way to send that anywhere.
    with Sandbox.create(timeout=1800, allow_internet_access=False) as sandbox:
        sandbox.files.write("data.csv", data)
        for _ in range(TURNS_MAX):
            reply = model(messages)
            code = re.search(r"```(?:python)?\n(.*?)```", reply, re.DOTALL)
            if not code:
                return reply, charts
            execution = sandbox.run_code(code[1])
            charts += [base64.b64decode(result.png) for result in execution.results if result.png]
            messages.append({"role": "assistant", "content": reply})
            messages.append({"role": "user", "content": describe(execution)})
    raise SystemExit(f"The model gave no answer in {TURNS_MAX} turns.")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--url", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("csv", type=Path)
    parser.add_argument("question")
    given = parser.parse_args()
    model = chat_model(given.url, given.model)
    answer, charts = analyse(model, given.csv.read_bytes(), given.question)
    print(answer)
    for number, chart in enumerate(charts, 1):
        Path(f"chart-{number}.png").write_bytes(chart)


if __name__ == "__main__":
    main()
