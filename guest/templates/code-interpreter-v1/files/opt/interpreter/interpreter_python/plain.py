import datetime
import math
import sys
from typing import Any


def plain(value: Any, strict: bool = False) -> Any:
    """The value as JSON can hold it. Anything else becomes text, or if `strict` a TypeError."""
    numpy = sys.modules.get("numpy")
    pandas = sys.modules.get("pandas")
    if numpy and isinstance(value, numpy.datetime64):
        return None if numpy.isnat(value) else str(value.astype("datetime64[s]"))
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        value = value.tolist()
    if value is None or pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str | int):
        return value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, dict):
        return {str(key): plain(item, strict) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, strict) for item in value]
    if strict:
        raise TypeError(f"JSON has no {type(value).__name__}")
    return str(value)
