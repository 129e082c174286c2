description: PPO with continual backprop and L2 on Ant under four frictions, sized for a CPU
sequence: ant-friction-mini
agent:
  preset: ppo-ant
  betas: [0.99, 0.99]
  weight_decay: 1e-4
methods:
  continual_backprop: {maturity: 10k}
evaluation: {episodes: 5}
