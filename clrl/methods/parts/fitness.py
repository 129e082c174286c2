"""How well the agent does over a stretch of training that may hold no whole episode."""

from dataclasses import dataclass

from clrl.data.experience import Experience
from clrl.learning.model import Model
from clrl.learning.stateful import Stateful

_HORIZON = 100


@dataclass
class Fitness(Stateful):
    kept = ("reward", "terminations", "steps")

    reward: float = 0.0
    terminations: int = 0
    steps: int = 0

    def add(self, experience: Experience, model: Model) -> None:
        rewards = experience.rewards
        if "labels" in experience.notes:
            # Every example comes with its reward already earned, so ask what the model would have earned.
            outputs = model.outputs(model.tensor(experience.observations), experience.task)
            rewards = outputs[model.blueprint.outputs[0]].mode() == experience.notes["labels"]
        self.reward += float(rewards.sum())
        self.terminations += int(experience.terminated.sum())
        self.steps += len(experience)

    def estimate(self) -> float:
        """The reward a step, times the steps until an episode terminates or the horizon cuts it off.

        The reward alone would say nothing where every step earns the same, as on CartPole.
        """
        return self.reward / (self.terminations + max(1, self.steps) / _HORIZON)
