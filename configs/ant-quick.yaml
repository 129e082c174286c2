description: PPO with continual backprop and L2 on Ant under three frictions, in minutes on a CPU
sequence: {preset: ant-quick, steps_per_task: 400k}
agent:
  preset: ppo-ant-fast
  # With the preset's horizon and steady rate, a long visit to the lowest friction ends with the ant standing still.
  gamma: 0.99
  gae_lambda: 0.9
  learning_rate_end_factor: 0.2
  betas: [0.99, 0.99]
  weight_decay: 1e-3
methods:
  continual_backprop: {maturity: 1000}
evaluation: {episodes: 5}
