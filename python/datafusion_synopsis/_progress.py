"""The progress of a slow statement, in a terminal or a notebook."""

import sys
from time import monotonic

# A quicker statement shows nothing.
PATIENCE_SECONDS = 0.3
BAR_WIDTH = 30


class ProgressLine:
    """A line that is written over and over, which terminals and notebooks both understand."""

    def __init__(self) -> None:
        self._start = monotonic()
        self._line = ""

    def show(self, doing: str, share: float | None) -> None:
        seconds = monotonic() - self._start
        if seconds >= PATIENCE_SECONDS:
            gauge = "" if share is None else f"[{'#' * int(share * BAR_WIDTH):{BAR_WIDTH}}] {share:4.0%} "
            self._write(f"{gauge}{doing}, {seconds:.0f} s")

    def clear(self) -> None:
        if self._line:
            self._write("")

    def _write(self, line: str) -> None:
        # A notebook shows stderr as an error.
        in_notebook = type(sys.stdout).__module__.startswith(("ipykernel", "google.colab"))
        stream = sys.stdout if in_notebook else sys.stderr
        if line != self._line and stream is not None and (in_notebook or stream.isatty()):
            stream.write("\r" + line.ljust(len(self._line)) + ("" if line else "\r"))
            stream.flush()
            self._line = line
