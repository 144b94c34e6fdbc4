"""An IPython extension that adds the rich results which E2B's SDKs read."""

import importlib.abc
import importlib.util
import os
import random
import site
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from IPython.core.formatters import BaseFormatter, JSONFormatter
from IPython.display import display

from .plain import plain


def reseed() -> None:
    """Gives each generator that was seeded in a snapshot a state of this sandbox's own."""
    random.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if ssl := sys.modules.get("ssl"):
        ssl.RAND_add(os.urandom(48), 48)


def _frame(frame: Any) -> dict[str, Any]:
    return {str(name): plain(column.tolist()) for name, column in frame.items()}


def _chart(figure: Any) -> dict[str, Any] | None:
    from .charts import describe_figure

    try:
        return describe_figure(figure)
    except Exception:  # the picture is worth having without its data
        return None


def _json(value: Any) -> tuple[Any, dict[str, bool]] | None:
    try:
        return plain(value, strict=True), {"expanded": True}
    except (TypeError, RecursionError):
        return None


def _show_saved_images(pillow: ModuleType) -> None:
    """There is no screen, so an image that is shown or saved by name becomes a result."""
    save = pillow.Image.save

    def save_and_show(image: Any, target: Any, *arguments: Any, **options: Any) -> None:
        save(image, target, *arguments, **options)
        # What matplotlib saves is a figure, which is displayed as such.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if isinstance(target, str) and not caller.startswith("matplotlib"):
            display(image)

    pillow.Image.save = save_and_show
    pillow.Image.show = lambda image, title=None: display(image)


class _AfterImport(importlib.abc.MetaPathFinder):
    """Calls a function on a module once the user imports it, so that a kernel starts quickly."""

    def __init__(self, name: str, adapt: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._adapt = adapt
        self._searching = False

    def find_spec(self, name: str, *_: Any, **__: Any) -> Any:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec:
            execute = spec.loader.exec_module

            def execute_and_adapt(module: ModuleType) -> None:
                execute(module)
                self._adapt(module)

            spec.loader.exec_module = execute_and_adapt
        return spec


def load_ipython_extension(shell: Any) -> None:
    # The kernel starts without its directory on the path, so that no file there can break it. Cells
    # get it where IPython puts it: after the standard library.
    sys.path.insert(min(map(sys.path.index, set(site.getsitepackages()) & set(sys.path))), "")

    formatter = shell.display_formatter
    for kind, module, name, describe in [
        ("e2b/data", "pandas.core.frame", "DataFrame", _frame),
        ("e2b/chart", "matplotlib.figure", "Figure", _chart),
    ]:
        # Not for_type: choosing a matplotlib backend clears every formatter's entry for Figure.
        def call(self: Any, value: Any, m: str = module, n: str = name, d: Any = describe) -> Any:
            return d(value) if isinstance(value, getattr(sys.modules.get(m), n, ())) else None

        formatter.formatters[kind] = type(name, (BaseFormatter,), {"__call__": call})(
            parent=formatter
        )
        formatter.active_types = [*formatter.active_types, kind]

    json_formatter: JSONFormatter = formatter.formatters["application/json"]
    for container in (list, dict):
        json_formatter.for_type(container, _json)
    sys.meta_path.insert(0, _AfterImport("PIL.Image", _show_saved_images))
