"""Names for annotations, without the 4 ms that importing `typing` takes."""

__all__ = ["Any", "Callable", "Record", "Sequence", "Waiting"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Sequence
    from typing import Any, TypeVar

    Record = dict[str, Any]
    Result = TypeVar("Result")
    Waiting = Generator[int, None, Result]
else:
    Any = Callable = Record = Sequence = Waiting = object
