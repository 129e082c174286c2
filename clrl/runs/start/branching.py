from clrl.runs.branching import beginning_of, train_beginning  # noqa: F401
