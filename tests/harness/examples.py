import subprocess
import sys

from .host import ROOT
from .waiting import scaled

EXAMPLES = ROOT / "docs/examples"


def run_as(team, folder, *command, **env):
    """Runs a client with the team's key, as after `cubectl env`, and returns what it printed."""
    env = team.cluster.env | {"E2B_API_KEY": team.key} | env
    options = {"capture_output": True, "text": True, "timeout": scaled(280)}
    done = subprocess.run(command, cwd=folder, env=env, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_example(team, folder, name, *arguments):
    return run_as(team, folder, sys.executable, EXAMPLES / name, *arguments)
