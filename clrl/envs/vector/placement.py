"""Keeps a worker process off the core of the process that feeds it.

Linux tends to wake a socket's reader on the writer's core, and some virtual machines pack processes onto one core.
The two then take turns there while another core is idle.
"""

import ctypes
import os
from contextlib import suppress

_current_core = getattr(ctypes.CDLL(None), "sched_getcpu", None) if hasattr(os, "sched_setaffinity") else None


class Placement:
    def __init__(self, pid: int) -> None:
        self._pid, self._avoided = pid, -1

    def avoid_this_core(self) -> None:
        """The worker keeps every other core that this process may use."""
        if _current_core is None or (core := _current_core()) == self._avoided:
            return
        self._avoided = core
        # A sandbox may refuse, and a dead worker is reported when its answer is missed.
        with suppress(OSError):
            allowed = os.sched_getaffinity(0)
            os.sched_setaffinity(self._pid, allowed - {core} or allowed)
