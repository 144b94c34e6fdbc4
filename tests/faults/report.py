"""The figures of a run, and the account of one that failed."""

import dataclasses
import json
import shutil
import time
from collections import Counter

from harness import ROOT, scaled

from .checker import allowances
from .history import ACKNOWLEDGED, REFUSED, UNKNOWN

VIOLATIONS_SHOWN, LINES_EACH = 5, 20


def summarise(history):
    faults, operations = history.faults, history.operations
    lines = [f"{'fault':16} {'injected':>12} {'during calls':>12}"]
    for kind in [*sorted({one.kind for one in faults}), "all"]:
        these = [one for one in faults if kind in (one.kind, "all")]
        lines.append(f"{kind:16} {len(these):12} {sum(one.in_flight > 0 for one in these):12}")
    outcomes = ACKNOWLEDGED, REFUSED, UNKNOWN
    lines += ["", f"{'operation':16} " + " ".join(f"{outcome:>12}" for outcome in outcomes)]
    for kind in [*sorted({_label(op) for op in operations}), "all"]:
        counts = Counter(op.outcome for op in operations if kind in (_label(op), "all"))
        lines.append(f"{kind:16} " + " ".join(f"{counts[outcome]:12}" for outcome in outcomes))
    harmed = allowances(history, scaled(1))
    lines += ["", *(f"Sandboxes {harm}: {len(names)}" for harm, names in harmed.items())]
    return "\n".join(lines)


def _label(op):
    if op.kind == "create" and op.given["snapshot"]:
        return "create (copy)"
    return "pause (files)" if op.given.get("files_only") else op.kind


def _clock(at):
    """As in the daemons' logs."""
    return time.strftime("%H:%M:%S", time.gmtime(at)) + f"{at % 1:.3f}"[1:]


def _story(history, violation):
    """The calls on its subject, the faults since shortly before the last of them, and its ids."""
    name = violation.subject
    made = [op for op in history.operations if op.kind in ("create", "fork") and op.seen]
    ids = {op.subject: op.seen for op in made}
    name = next((known for known, id in ids.items() if id in name or id in violation.detail), name)
    calls = [op for op in history.operations if name in (op.subject, *op.given.values())]
    calls = [op for op in calls if op.began <= violation.at]
    # What follows the last fault may be one call that was tried again and again.
    calm = max((one.ended for one in history.faults if one.began < violation.at), default=0)
    calls = [op for op in calls if op.began < calm][-LINES_EACH:] + [
        op for op in calls if op.began >= calm
    ][-6:]
    since = calls[0].began - 2 if calls else violation.at - 60
    faults = [one for one in history.faults if since <= one.ended and one.began <= violation.at]
    rows = [(op, f"{op.kind} {op.given or ''} {op.outcome} {op.error or op.seen}") for op in calls]
    rows += [
        (one, f"FAULT {one.kind}: {one.target}, {one.machine}") for one in faults[-LINES_EACH:]
    ]
    rows.sort(key=lambda row: row[0].began)
    lines = [f"{_clock(one.began)} +{one.ended - one.began:.3f} {text}" for one, text in rows]
    return lines, [name, ids.get(name, name), *violation.detail.split()[:1]]


def explain(seed, history, violations, site):
    """Also keeps the whole history and every log, in a folder that it names."""
    folder = ROOT / f"build/chaos/seed-{seed}"
    shutil.rmtree(folder, ignore_errors=True)
    site.keep_logs(folder)
    (folder / "history.json").write_text(json.dumps(dataclasses.asdict(history), indent=1))
    logs = sorted(
        f"{line[:300]} [{path.parent.name}]"
        for path in folder.glob("*/*.log")
        for line in path.read_text(errors="replace").splitlines()
    )
    lines = [f"{_clock(one.at)} {one.kind}: {one.subject}: {one.detail}" for one in violations]
    for violation in violations[:VIOLATIONS_SHOWN]:
        story, words = _story(history, violation)
        said = [line for line in logs if any(len(word) > 9 and word in line for word in words)]
        lines += ["", f"--- {violation.kind}: {violation.subject}", *story, *said[-LINES_EACH:]]
    lines += ["", f"Seed {seed} failed. The history and the logs are in {folder}."]
    return "\n".join(lines)
