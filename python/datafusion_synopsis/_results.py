"""What a session gives back, and how it shows in a terminal or a notebook."""

from __future__ import annotations

import os
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from . import _native

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa

SHOWN_ROWS = 20
SHOWN_CHARACTERS = 200


class Result:
    """The rows of a statement. Any library that takes an Arrow stream can read them, any number of times."""

    def __init__(self, rows: _native.Rows) -> None:
        self._rows = rows

    @property
    def estimated(self) -> bool:
        """Whether a cube estimated any of it. If not, it is the table's answer."""
        return bool(self._rows.cubes)

    @property
    def cubes(self) -> list[str]:
        """The cubes whose estimates it uses."""
        return self._rows.cubes

    def to_arrow(self) -> pa.Table:
        import pyarrow as pa

        return pa.RecordBatchReader.from_stream(self).read_all()

    def to_pandas(self) -> pd.DataFrame:
        frame: pd.DataFrame = self.to_arrow().to_pandas()
        return frame

    def to_polars(self) -> pl.DataFrame:
        import polars as pl

        return pl.DataFrame(self)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._rows.stream()

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        lines = self._head()
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        table = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines if line]
        return "\n".join([*table, _printable(self._caption())])

    def _repr_html_(self) -> str:
        def row(tag: str, cells: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        names, *rows = self._head()
        body = "".join(row("td", cells) for cells in rows)
        table = f"<table><thead>{row('th', names)}</thead><tbody>{body}</tbody></table>"
        # The classes keep a notebook from taking text between dollar signs for mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}<p>{escape(self._caption())}</p></div>'

    def _head(self) -> list[list[str]]:
        return [[_printable(cell) for cell in line] for line in self._rows.head(SHOWN_ROWS)]

    def _caption(self) -> str:
        count = len(self)
        rows = (
            "1 row"
            if count == 1
            else f"{SHOWN_ROWS} of {count} rows"
            if count > SHOWN_ROWS
            else f"{count} rows"
        )
        return rows + (
            f", estimated by the cube {' and the cube '.join(self.cubes)}" if self.estimated else ""
        )


def _printable(text: str) -> str:
    """With nothing that a terminal would obey."""
    start = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:SHOWN_CHARACTERS])
    return start + "…" * (len(text) > SHOWN_CHARACTERS)


class Plot:
    """A picture, which a notebook shows."""

    def __init__(self, svg: str) -> None:
        self.svg = svg

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes it as SVG."""
        Path(path).write_text(self.svg, encoding="utf-8")

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return "<a plot: a notebook shows it, and save('plot.svg') writes it>"
