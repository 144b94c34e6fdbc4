from pathlib import Path

from .waiting import scaled


def start_server(box, script, port, *arguments):
    """Runs a server of tests/e2e in a sandbox, and returns once it listens."""
    box.files.write("server.py", (Path(__file__).parents[1] / "e2e" / script).read_text())
    command = " ".join(["python3", "server.py", str(port), *arguments])
    box.commands.run(command, background=True, timeout=0).disconnect()
    listening = f"until ss -Hltn | grep -q :{port}; do sleep {scaled(0.05)}; done"
    box.commands.run(listening, timeout=scaled(60))
