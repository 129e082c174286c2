"""Turning Ctrl-C and SIGTERM into a request to stop at the next safe point."""

import signal
import threading
from types import FrameType
from typing import Any, Self

from clrl.common.errors import Interrupted


class StopRequest:
    """A second Ctrl-C stops at once, without a new checkpoint."""

    def __init__(self) -> None:
        self.signal_number = 0
        self._earlier: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._earlier = {number: signal.signal(number, self._handle) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        # Schedulers and `timeout` may send SIGTERM twice, which is no reason to skip the checkpoint.
        if self.signal_number and number == signal.SIGINT:
            raise Interrupted("Stopped at once; the last checkpoint stands.", number)
        self.signal_number = number
