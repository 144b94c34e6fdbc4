"""docs/limits.md against the source. A figure there is a link whose title names its constant."""

import re

from harness.host import ROOT

PAGE = (ROOT / "docs/limits.md").read_text()
FIGURE = re.compile(r'\[([\d,]+) ?(\w*)\]\(\.\./(\S+) "([^"]+)"\)')
UNITS = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "s": 1, "min": 60, "h": 3600}
# What a constant counts in, if not ones, bytes or seconds.
SCALES = {r"_MS$": 0.001, r"_(MB|MIB)$": 1 << 20, r"_PAGES_": 4096}
KNOWN = {"KIB": 1 << 10, "MIB": 1 << 20, "GIB": 1 << 30}


def definition(name, path):
    """From the file or its header: a constant's expression, or a setting's default."""
    text = "".join(file.read_text() for file in (path, path.with_suffix(".h")) if file.exists())
    constant = re.search(rf"(?:\b{name} ?= ?|#define {name} )([\w <*+()]+)", text)
    if constant:
        return constant[1]
    setting = re.search(rf'\b{name}\b.*?"(\d+)([KMG]?)"', text)
    assert setting, f"{path} does not define {name}"
    return setting[1] + (f" * {setting[2]}IB" if setting[2] else "")


def evaluate(expression, path):
    def replace(name):
        return str(KNOWN.get(name[0]) or evaluate(definition(name[0], path), path))

    return eval(re.sub(r"\b[A-Za-z]\w*", replace, expression), {"__builtins__": {}})


def test_each_figure_is_that_of_its_constant():
    wrong = []
    for number, unit, path, name in FIGURE.findall(PAGE):
        scale = next((by for kind, by in SCALES.items() if re.search(kind, name.upper())), 1)
        value = evaluate(name, ROOT / path)
        if int(number.replace(",", "")) * UNITS[unit] != round(value * scale, 3):
            wrong.append(f"{number} {unit}, but {name} in {path} is {value}")
    assert not wrong


def test_each_figure_in_a_column_of_limits_names_its_constant():
    tables = re.findall(r"^\| What \| Limit \|.*\n.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)
    cells = [row.split("|")[2] for table in tables for row in table.splitlines()]
    assert cells
    assert not [cell for cell in cells if re.search(r"\d", FIGURE.sub("", cell))]
