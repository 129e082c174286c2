"""A time limit on env calls in this process."""

import signal
import threading
from types import FrameType
from typing import Any

TICKS = 4
"""A timeout is counted in this many ticks. A suspended process misses them, so it is not taken for a hung one."""


class Watchdog:
    """Raises TimeoutError inside a call that takes too long, so that the traceback shows where it hung.

    It works through SIGALRM, so it does nothing off the main thread or when the program has its own alarm.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._active = (
            threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGALRM) == signal.SIG_DFL
        )
        if self._active:
            signal.signal(signal.SIGALRM, self._bark)

    def _bark(self, number: int, frame: FrameType | None) -> None:
        self._ticks += 1
        if self._ticks == TICKS:
            raise TimeoutError(f"the env hung: no answer in {self._seconds:g} s (env_timeout)")

    def __enter__(self) -> None:
        if self._active:
            self._ticks = 0
            signal.setitimer(signal.ITIMER_REAL, self._seconds / TICKS, self._seconds / TICKS)

    def __exit__(self, *_: Any) -> None:
        if self._active:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def close(self) -> None:
        if self._active:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            self._active = False
