description: PPO with continual backprop and L2 on Ant under three frictions (about 15 core-minutes)
sequence: {preset: ant-quick, steps_per_task: 300k}
agent:
  preset: ppo-ant-fast
  gamma: 0.99
  gae_lambda: 0.9
  learning_rate_end_factor: 0.2
  betas: [0.99, 0.99]
  # At 1e-3, a long visit to the lowest friction often ends with the ant standing still.
  weight_decay: 2e-4
methods:
  continual_backprop: {maturity: 1000, fold_mean: false, max_utility: null, count_rehearsed: false, protect: 0}
evaluation: {episodes: 5}
variants:
  ant-quick: {}
seeds: [3, 4, 5]
