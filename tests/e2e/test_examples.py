"""The programs in docs/examples. Those that need more are in tests/suites/templates."""

import http.server
import json
import threading

import pytest
from e2b import Sandbox
from harness.examples import run_example

SALES = "region,amount\nnorth,10\nsouth,25\nnorth,5\nsouth,1\n"
CELLS = [
    "import pandas as pd\nsales = pd.read_csv('data.csv')\nsales.Amount.sum()",
    "totals = sales.groupby('region').amount.sum()\ntotals.plot.bar()\nprint(totals.idxmax())",
]


class ScriptedModel(http.server.BaseHTTPRequestHandler):
    """Stands in for a model: it sends a wrong cell, then a right one, then what each printed."""

    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        outputs = [message["content"].splitlines()[0] for message in messages[3::2]]
        turn = len(outputs)
        reply = f"```python\n{CELLS[turn]}\n```" if turn < len(CELLS) else json.dumps(outputs)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": reply}}]}).encode())


@pytest.fixture
def model_url():
    with http.server.HTTPServer(("127.0.0.1", 0), ScriptedModel) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def test_the_analysis_loop_gives_the_model_errors_and_output(team, model_url, tmp_path):
    (tmp_path / "sales.csv").write_text(SALES)
    arguments = ["--url", model_url, "--model", "scripted", "sales.csv", "Who sells most?"]
    error, answer = json.loads(run_example(team, tmp_path, "data_analysis.py", *arguments))
    assert error.startswith("AttributeError") and answer == "south"
    assert (tmp_path / "chart-1.png").read_bytes().startswith(b"\x89PNG")
    assert team.sandbox_ids() == []


def test_the_search_keeps_only_the_fork_whose_tests_pass(team, tmp_path):
    *outcomes, kept = run_example(team, tmp_path, "fork_search.py").splitlines()
    assert [line[:4] for line in outcomes] == ["FAIL", "FAIL", "pass", "FAIL"]
    assert team.sandbox_ids() == [kept.split()[1]]
    assert "~middle" in Sandbox.connect(kept.split()[1], api_key=team.key).files.read("stats.py")
