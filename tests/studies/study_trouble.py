"""A method that changes no weight, and once gets in the way of its run. Configs import it by its path."""

import os
import signal
import time
from pathlib import Path

import clrl


class TroubleSettings(clrl.Settings):
    kind: str
    armed: str
    """Trouble comes only while this file is there, and removes it."""


class Trouble(clrl.Method):
    settings_type = TroubleSettings
    kept = ("rounds",)
    rounds = 0

    def observe(self, experience):
        self.rounds += 1
        armed, kind = Path(self.settings.armed), self.settings.kind
        if self.rounds != 6 or not armed.exists():
            return
        armed.unlink()
        if kind == "raise":
            raise ZeroDivisionError("on purpose")
        if kind != "wait":
            os.kill(os.getpid(), signal.Signals[kind])
            return
        # Until the test has killed this process or asked it to stop.
        waiting = armed.with_suffix(".waiting")
        armed.with_suffix(".partial").write_text(str(os.getpid()))
        armed.with_suffix(".partial").rename(waiting)
        deadline = time.monotonic() + 120
        while not self._stop_requested() and time.monotonic() < deadline:
            time.sleep(0.02)

    @staticmethod
    def _stop_requested():
        return signal.getsignal(signal.SIGTERM).__self__.signal_number


clrl.register_method("trouble", Trouble)
