"""Optimizers over the flat parameter vector: clrl's own quick ones, and any of torch's."""
