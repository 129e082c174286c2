"""Methods that practise old tasks on stored or generated states."""
