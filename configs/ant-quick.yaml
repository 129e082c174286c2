description: PPO with continual backprop and L2 on Ant under three frictions, in minutes on a CPU
sequence: {preset: ant-quick, steps_per_task: 300k}
agent:
  preset: ppo-ant-fast
  gamma: 0.99
  gae_lambda: 0.9
  learning_rate_end_factor: 0.2
  betas: [0.99, 0.99]
  # With more decay, or no entropy bonus, a visit to the lowest friction can end with the ant standing still.
  weight_decay: 2e-4
  ent_coef: 0.005
methods: [continual_backprop]
evaluation: {episodes: 5}
