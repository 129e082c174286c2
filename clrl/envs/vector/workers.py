"""Worker processes that step shards of envs. ALE holds the GIL, so threads would not do."""

import contextlib
import mmap
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from clrl.envs.checks.watchdog import TICKS
from clrl.envs.errors import FAILURES, EnvError, cause_of
from clrl.envs.global_rngs import seed_globally
from clrl.envs.protocol import EnvBuffers
from clrl.envs.vector.placement import Placement
from clrl.envs.vector.shard import Shard
from clrl.tasks.task import Task

# Waking a sleeping process takes longer than a short wait does, so both sides spin for a moment first.
_SPIN_SECONDS = 0.001


class _Channel:
    def __init__(self, descriptor: int) -> None:
        self.connection = Connection(descriptor)
        self._poller = select.poll()
        self._poller.register(descriptor, select.POLLIN)

    def send(self, message: Any) -> None:
        self.connection.send_bytes(pickle.dumps(message))

    def receive(self, timeout: float | None) -> Any:
        spin_until = time.perf_counter() + _SPIN_SECONDS
        while not self._poller.poll(0):
            if time.perf_counter() < spin_until:
                os.sched_yield()
            elif not any(self._poller.poll(timeout and timeout * 1000 / TICKS) for _ in range(TICKS)):
                raise TimeoutError
        return pickle.loads(self.connection.recv_bytes())


class Worker:
    """The parent's end. One worker serves the batches of a whole run, each under its own key."""

    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=os.environ | threads | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,
            )
        self._channel = _Channel(ours.detach())
        self._placement = Placement(self.process.pid)

    def open(self, key: int, task: Task, size: int, rows: range, descriptor: int) -> None:
        self.send(key, "open", (cloudpickle.dumps(task), size, rows))
        with contextlib.suppress(OSError):
            reduction.send_handle(self._channel.connection, descriptor, self.process.pid)

    def send(self, key: int, command: str, argument: Any) -> None:
        self._placement.avoid_this_core()
        # A dead worker is reported by `receive`, which always follows.
        with contextlib.suppress(OSError):
            self._channel.send((key, command, argument))

    def receive(self, timeout: float) -> Any:
        try:
            failed, reply = self._channel.receive(timeout)
        except TimeoutError:
            raise EnvError(f"an env worker hung: no answer in {timeout:g} s (env_timeout)") from None
        except (EOFError, OSError):
            raise EnvError(f"an env worker died with exit status {self.process.wait()}") from None
        if failed:
            raise EnvError(reply)
        return reply

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
        self._channel.connection.close()


def _exit_with_parent() -> None:
    # The parent never writes to this pipe, so the read returns only once the parent is gone.
    os.read(0, 1)
    os._exit(1)


def _serve(channel: _Channel) -> None:
    shards: dict[int, Shard] = {}
    while True:
        key, command, argument = channel.receive(None)
        try:
            if command == "open":
                with os.fdopen(reduction.recv_handle(channel.connection), "r+b") as file:
                    memory = mmap.mmap(file.fileno(), 0)
                pickled, size, rows = argument
                task = pickle.loads(pickled)
                shards[key], reply = Shard(task, rows, EnvBuffers(task, size, memory)), None
            else:
                if command == "reset" and (own := argument.keys() & shards[key].envs.keys()):
                    # For an env that draws from them too rarely for its trial to have noticed.
                    seed_globally(argument[min(own)])
                reply = getattr(shards.pop(key) if command == "close" else shards[key], command)(argument)
        except FAILURES as error:
            channel.send((True, cause_of(error)))
        else:
            channel.send((False, reply))


if __name__ == "__main__":
    # A scheduler signals every process of a job, and the parent needs its workers to checkpoint.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with contextlib.suppress(EOFError, OSError):
        _serve(_Channel(int(sys.argv[1])))
