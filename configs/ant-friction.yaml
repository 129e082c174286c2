description: PPO with continual backprop and L2 on Ant under ten frictions (Dohare et al. 2024)
sequence: ant-friction
agent: {preset: ppo-ant, betas: [0.99, 0.99], weight_decay: 1e-4}
methods:
  # As in their code, the least useful unit always goes, and Adam's state is left alone.
  continual_backprop: {maturity: 10k, max_utility: null, moments: keep}
evaluation: {episodes: 10, every: 500k}
