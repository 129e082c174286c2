"""Where a study's jobs run. Every executor calls the same `run_job`, on a folder that all can reach."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from clrl.runs.signals import StopRequest
from clrl.studies.jobs import Beginning, Job

LIBRARY_BYTES = 500_000_000
"""The memory that Python and its libraries take in each job."""

Outcomes = Iterator[tuple[Job, str | None]]
"""Each job as it ends, with why it failed if it did."""
Executor = Callable[[Sequence[Job], StopRequest], Outcomes]
"""It starts no branch before its `Beginning` has ended.

Once asked to stop, it starts nothing more, and has the running jobs save a checkpoint.
"""


class Demands(NamedTuple):
    """The most that any of a study's jobs asks of its machine."""

    job_bytes: int
    """Beside Python and its libraries."""
    prefers_gpu: bool
    """Under `device: auto`."""


def stages(jobs: Sequence[Job], stop: StopRequest) -> Iterator[list[Job]]:
    """The beginnings and then the rest, for a cluster, which starts what it is given in any order."""
    for is_first in (True, False):
        stage = [job for job in jobs if isinstance(job, Beginning) == is_first]
        if stage and not stop.signal_number:
            yield stage
