"""The entry point of the `resight` command. It handles signals before any slow import."""

import gc
import signal
import sys
import threading
from types import FrameType
from typing import NoReturn

_SIGNAL_EXIT_STATUS_BASE = 128  # shells report a fatal signal as this plus its number
_START_UP_SECONDS = 2


def _exit_on_signal(signal_number: int, _frame: FrameType | None) -> NoReturn:
    """Raise `SystemExit`, so that the stack unwinds and temporary files are removed."""
    sys.exit(_SIGNAL_EXIT_STATUS_BASE + signal_number)


def _pause_garbage_collection() -> None:
    """Disable collection for `_START_UP_SECONDS`: imports create many objects, and no garbage."""
    gc.disable()
    timer = threading.Timer(_START_UP_SECONDS, gc.enable)
    timer.daemon = True
    timer.start()


def main() -> None:
    signal.signal(signal.SIGTERM, _exit_on_signal)
    try:
        _pause_garbage_collection()
        from resight.cli import run_cli
        from resight.runtime.system import tune_allocator

        tune_allocator()
        run_cli()
    except KeyboardInterrupt:
        sys.exit(_SIGNAL_EXIT_STATUS_BASE + signal.SIGINT)
    finally:
        gc.freeze()  # or the interpreter's shutdown would traverse every object


if __name__ == "__main__":
    main()
