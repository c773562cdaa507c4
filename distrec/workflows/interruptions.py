"""Turning Ctrl-C and SIGTERM into a request to save a checkpoint and stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from distrec.errors import Stopped

SECONDS_OF_GRACE = 60
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def deferred_interruption() -> Iterator[threading.Event]:
    """The first signal sets the event, and takes effect when the block ends. A second does so at once."""
    asked, received = threading.Event(), list[int]()
    if threading.current_thread() is not threading.main_thread():
        yield asked
        return
    impatience = threading.Timer(SECONDS_OF_GRACE, lambda: signal.raise_signal(received[0]))
    impatience.daemon = True

    def on_signal(number: int, frame: Any) -> None:
        if received:
            _end_by(number)
        received.append(number)
        asked.set()
        impatience.start()

    before = {it: signal.signal(it, on_signal) for it in _SIGNALS if signal.getsignal(it) != signal.SIG_IGN}
    try:
        with suppress(Stopped):
            yield asked
    finally:
        impatience.cancel()
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
    if received:
        _end_by(received[0])


def _end_by(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
