import torch

import clrl


class Linear(clrl.Network):
    def __init__(self, blueprint, rng):
        super().__init__()
        shape = blueprint.actions[0].n, blueprint.observations.shape[0]
        self.weight = torch.nn.Parameter(torch.from_numpy(rng.normal(size=shape)).float())

    def forward(self, observations, task):
        return clrl.Prediction({"q": clrl.QValues(observations @ self.weight.T)})
