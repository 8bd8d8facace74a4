"""The `synopsis` command."""

import signal
import sys

from . import _native


def main() -> None:
    # Python's own handler would put Ctrl-C off until the command returns.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(["synopsis", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
