description: PPO with continual backprop and L2 on Ant under three frictions, in minutes on a CPU
sequence: ant-quick
agent:
  preset: ppo-ant-fast
  betas: [0.99, 0.99]
  weight_decay: 1e-3
methods:
  continual_backprop: {maturity: 1000}
evaluation: {episodes: 5}
