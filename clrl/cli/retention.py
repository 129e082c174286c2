"""The table that ends `clrl train` and `clrl resume`."""

import numpy as np

from clrl.cli.terminal import print_table, printable, short_number
from clrl.evaluation.blocks import Block, block_means, blocks_of
from clrl.evaluation.metrics import known
from clrl.runs.storage.results import Results
from clrl.runs.stored_run import Run


def print_retention(run: Run) -> None:
    results = run.record
    blocks, returns = blocks_of(results.tasks, results.order), results.learned_and_final()
    header = ["task", "random", "untrained", "learned return", "final return"]
    columns = [np.array(each or [None] * len(results.tasks), float) for each in (results.random, results.untrained)]
    columns += [*returns]
    if not results.unscaled:
        header += ["learned score", "final score"]
        columns += [*results.scores(returns)]
    rows = (
        (block.name, *(short_number(known(mean)) for mean in means), _retention(results, block))
        for block, means in zip(blocks, block_means(np.array(columns), blocks).T, strict=True)
    )
    print_table((*header, "retention"), rows)
    print(_closing_line(results))
    for name, reason in results.null_reasons().items():
        print(f"{name.replace('_', ' ').capitalize()} was not measured. {reason}")
    for note in filter(None, (results.measure_note, results.score_note)):
        print(printable(note))
    print(printable(f"{results.steps:,} steps in {results.train_seconds:,.0f} s of training. Results: {run.path}"))


def _closing_line(results: Results) -> str:
    """A forgetting near zero would read as a success where there was nothing to forget."""
    learned_nothing = all(results.learned[task] is False for task in results.last_rows)
    hidden = ("forgetting", "backward_transfer") if learned_nothing else ()
    shown = (name for name in results.metrics if name not in hidden)
    line = ", ".join(f"{name.replace('_', ' ')} {short_number(results.metrics[name])}" for name in shown)
    return f"{line}. No task was learned, so none could be forgotten." if learned_nothing else line


def _retention(results: Results, block: Block) -> str:
    if block.tasks[0] not in results.last_rows:
        return "not trained"
    if not (kept := [share for task in block.tasks if (share := results.retention[task]) is not None]):
        return "not learned" if all(results.learned[task] is False for task in block.tasks) else "-"
    return f"{np.mean(kept):z.0%}" + (f" of the {len(kept)} learned" if len(kept) < len(block.tasks) else "")
