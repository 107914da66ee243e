"""The `lakeskip` command."""

import signal
import sys

from lakeskip import _native


def main() -> None:
    # The command answers Ctrl-C itself, and Python's handler would add a traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(["lakeskip", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
