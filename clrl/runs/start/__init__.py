"""Starting from earlier work: a checkpoint, stored weights, a finished run or a shared beginning."""
