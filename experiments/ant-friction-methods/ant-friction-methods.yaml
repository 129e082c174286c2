description: The three arms of Dohare et al. 2024 over their first 10M steps, and fresh agents (about fifteen core-hours)
sequence:
  preset: ant-friction
  tasks: [{name: ant, repeat: 5, physics: {friction: {low: 0.02, high: 2}}}]
agent: ppo-ant
evaluation: {episodes: 10, every: 500k, tasks: current}
variants:
  standard: {}
  L2: {agent: {betas: [0.99, 0.99], weight_decay: 1e-3}}
  continual backprop + L2:
    agent: {betas: [0.99, 0.99], weight_decay: 1e-4}
    methods:
      continual_backprop: {maturity: 10k, max_utility: null, moments: keep}
seeds: 3
references: [scratch]
