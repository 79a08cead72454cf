"""Ctrl-C and SIGTERM always stop the program.

Python raises KeyboardInterrupt wherever the program happens to be. A finalizer, or a library's `except` during an
import, can swallow it. So after a signal it is raised again and again until the program is on its way out.
"""

import _thread
import signal
import sys
import threading
import time

from regcli.errors import is_interrupt

REPEAT_SECONDS = 0.05

_received = threading.Event()
_exiting = threading.Event()


def install_handlers() -> None:
    signal.signal(signal.SIGTERM, _handle_signal)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # A shell's background job ignores Ctrl-C.
        signal.signal(signal.SIGINT, _handle_signal)
    sys.unraisablehook = _report_unraisable


def begin_exit() -> bool:
    """Stop raising KeyboardInterrupt, and return whether a signal was received."""
    _exiting.set()
    return _received.is_set()


def _handle_signal(number: int, _frame: object) -> None:
    is_first = not _received.is_set()
    if is_first:
        _received.set()
        _thread.start_new_thread(_repeat_signal, ())
    is_cleaning_up = _exiting.is_set() or is_interrupt(sys.exception())
    if not is_cleaning_up or (number == signal.SIGINT and not is_first):  # A second Ctrl-C cuts the clean-up short.
        raise KeyboardInterrupt


def _repeat_signal() -> None:
    while not _exiting.is_set():
        time.sleep(REPEAT_SECONDS)
        _thread.interrupt_main(signal.SIGTERM)


def _report_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
    if not is_interrupt(unraisable.exc_value):
        sys.__unraisablehook__(unraisable)
