"""Goes once its last user takes `Store`."""

from clrl.data.store import Store as Reservoir

__all__ = ["Reservoir"]
