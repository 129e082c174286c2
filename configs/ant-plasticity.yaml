description: Standard PPO against continual backprop with L2 on Ant under five frictions (about 7.5 core-hours)
sequence:
  steps_per_task: 1M
  hide_identity: true
  tasks:
    - env: Ant-v5
      name: ant
      kwargs: {include_cfrc_ext_in_observation: false, contact_cost_weight: 0}
      physics:
        friction: {low: 0.02, high: 2}
      repeat: 5
agent: ppo-ant
evaluation: {episodes: 5, every: 500k}
variants:
  standard: {}
  continual backprop + L2:
    agent: {betas: [0.99, 0.99], weight_decay: 1e-4}
    methods:
      continual_backprop: {maturity: 10k}
  # The control: all that the variant above changes, except the resets.
  L2 alone:
    agent: {betas: [0.99, 0.99], weight_decay: 1e-4}
seeds: 3
