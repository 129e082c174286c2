"""Networks, their output types and their graph of hidden units."""
