"""Names for annotations, without the 4 ms that importing `typing` takes."""

__all__ = ["Any", "Callable", "Record", "Sequence"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    Record = dict[str, Any]
else:
    Any = Callable = Record = Sequence = object
