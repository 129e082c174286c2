"""Working with stable-baselines3. The public names are those below; docs/sb3.md describes them."""

from clrl.sb3.callback import ContinualCallback
from clrl.sb3.saving import save
from clrl.sb3.vec_env import SequenceVecEnv

__all__ = ["ContinualCallback", "SequenceVecEnv", "save"]
