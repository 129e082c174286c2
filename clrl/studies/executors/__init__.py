"""Where a study's jobs run. Every executor calls the same `run_job`, on a folder that all can reach."""

from collections.abc import Callable, Iterator, Sequence

from clrl.runs.signals import StopRequest
from clrl.studies.jobs import Job

LIBRARY_BYTES = 500_000_000
"""The memory that Python and its libraries take in each job."""

Outcomes = Iterator[tuple[Job, str | None]]
"""Each job as it ends, with why it failed if it did."""
Executor = Callable[[Sequence[Job], StopRequest], Outcomes]
"""Once asked to stop, it starts nothing more, and has the running jobs save a checkpoint."""
