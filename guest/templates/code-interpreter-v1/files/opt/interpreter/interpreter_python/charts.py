"""The data behind a matplotlib figure, in the shapes of the SDKs' chart classes."""

import re
from collections.abc import Callable
from typing import Any

from matplotlib import category, dates
from matplotlib.collections import PathCollection
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch, Rectangle, Wedge

from .plain import plain

Chart = dict[str, Any]

# "Speed (m/s)" or "Speed [m/s]".
UNIT = re.compile(r"\s\(([^)]*)\)|\[([^]]*)\]")


def _tidy(number: Any) -> float:
    """Without the noise of the arithmetic that laid the figure out."""
    return float(f"{float(number):.7g}")


def _name(artist: Any, kind: str) -> str:
    """matplotlib names what has no label "_child0" or "_container0"."""
    automatic = re.fullmatch(r"_(?:child|container)(\d+)", artist.get_label())
    return f"{kind} {automatic[1]}" if automatic else str(artist.get_label())


def _titles(axes: Any, sideways: bool = False) -> Chart:
    """The categories are always x, also where they are drawn down the side."""
    labels = [axes.get_xlabel(), axes.get_ylabel()]
    chart: Chart = {}
    for letter, label in zip("yx" if sideways else "xy", labels, strict=True):
        unit = UNIT.search(label)
        chart[f"{letter}_label"] = label or None
        chart[f"{letter}_unit"] = (unit[1] or unit[2]) if unit else None
    return chart


def _scales(axes: Any) -> Chart:
    chart = _titles(axes)
    for letter, axis in [("x", axes.xaxis), ("y", axes.yaxis)]:
        ticks: list[Any] = [float(tick) for tick in axis.get_ticklocs()]
        scale = axis.get_scale()
        if isinstance(axis.get_converter(), category.StrCategoryConverter):
            scale = "categorical"
        elif "Date" in type(axis.get_converter()).__name__:
            scale, ticks = "datetime", [dates.num2date(tick).isoformat() for tick in ticks]
        chart[f"{letter}_scale"] = scale
        chart[f"{letter}_ticks"] = ticks
        chart[f"{letter}_tick_labels"] = [label.get_text() for label in axis.get_ticklabels()]
    return chart


def _data_lines(axes: Any) -> list[Any]:
    """axhline and axvline draw guides, which are not in the coordinates of the data."""
    return [line for line in axes.lines if line.get_transform() == axes.transData]


def _line(axes: Any) -> Chart:
    elements = [
        {"label": _name(line, "Line"), "points": list(zip(*line.get_data(), strict=True))}
        for line in _data_lines(axes)
    ]
    return _scales(axes) | {"elements": elements}


def _scatter(axes: Any) -> Chart:
    elements = [
        {"label": dots.get_label(), "points": dots.get_offsets()} for dots in axes.collections
    ]
    return _scales(axes) | {"elements": elements}


def _label_near(axis: Any, position: float) -> str:
    ticks = zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=True)
    distance, label = min(((abs(at - position), text.get_text()) for at, text in ticks))
    # A histogram has more bars than ticks.
    named = not re.fullmatch(r"[-−+\d.e]*", label)
    return str(label) if named or distance < 1e-9 else f"{position:g}"


def _bar(axes: Any) -> Chart:
    groups = [group for group in axes.containers if hasattr(group, "datavalues")]
    sideways = groups[0].orientation == "horizontal"
    axis = axes.yaxis if sideways else axes.xaxis
    elements = [
        {
            "label": _label_near(axis, bar.get_center()[1 if sideways else 0]),
            "group": _name(group, "Group"),
            "value": float(bar.get_width() if sideways else bar.get_height()),
        }
        for group in groups
        for bar in group
    ]
    return _titles(axes, sideways) | {"elements": elements}


def _pie(axes: Any) -> Chart:
    return {
        "elements": [
            {"label": w.get_label(), "angle": _tidy(abs(w.theta2 - w.theta1)), "radius": w.r}
            for w in axes.patches
        ]
    }


def _box(axes: Any) -> Chart:
    """Each box is a patch, followed among the lines by its two whiskers and its median."""
    (x0, y0), (x1, y1) = axes.lines[0].get_xydata()
    sideways = bool(y0 == y1 and x0 != x1)
    across, along = (1, 0) if sideways else (0, 1)
    elements = []
    for box in axes.patches:
        corners = box.get_path().vertices[:-1]
        left, right = corners[:, across].min(), corners[:, across].max()
        own = [
            line
            for line in _data_lines(axes)
            if len(line.get_xydata()) and left <= line.get_xydata()[:, across].mean() <= right
        ]
        drawn = [line.get_xydata()[:, along] for line in own if line.get_linestyle() != "None"]
        dots = [line.get_xydata()[:, along] for line in own if line.get_linestyle() == "None"]
        low, high = drawn[0][1], drawn[1][1]
        figures = {
            "min": low,
            "first_quartile": drawn[0][0],
            "median": drawn[-1][0],
            "third_quartile": drawn[1][0],
            "max": high,
        }
        elements.append(
            {name: _tidy(value) for name, value in figures.items()}
            | {
                "label": _label_near(axes.yaxis if sideways else axes.xaxis, (left + right) / 2),
                "outliers": [_tidy(v) for dot in dots for v in dot if not low <= v <= high],
            }
        )
    return _titles(axes, sideways) | {"elements": elements}


# What a chart of each type is drawn with, and nothing else.
TYPES: list[tuple[str, set[type], Callable[[Any], Chart]]] = [
    ("line", {Line2D}, _line),
    ("scatter", {PathCollection}, _scatter),
    ("bar", {Rectangle}, _bar),
    ("pie", {Wedge}, _pie),
    ("box_and_whisker", {PathPatch, Line2D}, _box),
]


def _describe_axes(axes: Any) -> Chart:
    artists = [*_data_lines(axes), *axes.patches, *axes.collections, *axes.images, *axes.artists]
    drawn = {type(artist) for artist in artists}
    chart: Chart = {"type": "unknown", "title": axes.get_title() or None, "elements": []}
    for name, kinds, describe in TYPES:
        if drawn == kinds:
            return chart | {"type": name} | describe(axes)
    return chart


def describe_figure(figure: Any) -> Chart | None:
    if not any(axes.has_data() for axes in figure.axes):
        return None
    charts = [_describe_axes(axes) for axes in figure.axes]
    whole = {"type": "superchart", "title": figure.get_suptitle(), "elements": charts}
    return dict(plain(whole if len(charts) > 1 else charts[0]))
