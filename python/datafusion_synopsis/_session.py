"""Sessions: their tables, and the statements that run in them."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from . import _native
from ._progress import ProgressLine
from ._results import Plot, Result

if TYPE_CHECKING:
    import pyarrow as pa


class ArrowStream(Protocol):
    """A pandas or polars frame, a pyarrow table, a DuckDB relation, a `Result`, and the like."""

    def __arrow_c_stream__(self, requested_schema: None = None) -> object: ...


def connect(store: str | os.PathLike[str] | None = None, memory_limit: int | str | None = None) -> Session:
    """Opens a session.

    `store` is a folder or a URL that keeps its cubes across runs. `memory_limit` bounds queries and fits, in
    bytes or as text such as "4g".
    """
    return Session(store, memory_limit)


class Session:
    """Tables, cubes and settings. Threads may share one, and then take turns."""

    def __init__(
        self, store: str | os.PathLike[str] | None = None, memory_limit: int | str | None = None
    ) -> None:
        self._session = _native.Session(
            None if store is None else os.fspath(store), None if memory_limit is None else str(memory_limit)
        )
        self._pandas_frames: dict[str, object] = {}
        self._warn()

    def register(self, name: str, source: str | os.PathLike[str] | ArrowStream) -> None:
        """Makes a table of a frame, or of a path, pattern or URL. It replaces any table but a cube."""
        if isinstance(source, str | os.PathLike):
            self._session.register_path(name, os.fspath(source))
            self._pandas_frames.pop(name, None)
            self._warn()
            return
        if not hasattr(source, "__arrow_c_stream__"):
            raise TypeError(
                f"a table is a path, or a frame that has __arrow_c_stream__, not {type(source).__name__}"
            )
        import pyarrow as pa

        self._session.register_table(name, pa.RecordBatchReader.from_stream(source).read_all())
        # While a shallow copy lives, pandas copies a column before it writes to it. Otherwise an edit would
        # reach the table's numbers, which share the frame's memory, and not its text.
        pandas = sys.modules.get("pandas")
        self._pandas_frames[name] = (
            pandas and isinstance(source, pandas.DataFrame) and source.copy(deep=False)
        )

    def sql(self, sql: str, parameters: Sequence[object] = ()) -> Result:
        """Runs one statement to its end, or until Ctrl-C. `parameters` fill `?`, or `$1`, `$2` and so on."""
        progress = ProgressLine()
        try:
            return Result(self._session.sql(sql, _as_row(parameters), progress.show))
        finally:
            progress.clear()
            self._warn()

    def plot(self, cube: str) -> Plot:
        """Draws a cube's profiles, if it has any, beside the models that its search tried."""
        return Plot(self._session.plot(cube))

    def _warn(self) -> None:
        for message in self._session.warnings():
            warnings.warn(message, stacklevel=3)


def _as_row(parameters: Sequence[object]) -> pa.Table | None:
    if not isinstance(parameters, Sequence) or isinstance(parameters, str | bytes):
        raise TypeError(f"parameters are a list or a tuple of values, not {type(parameters).__name__}")
    if not parameters:
        return None
    import pyarrow as pa

    return pa.table({str(index): [value] for index, value in enumerate(parameters)})
