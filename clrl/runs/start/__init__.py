"""Starting from earlier work: a checkpoint, stored weights or a finished run."""
