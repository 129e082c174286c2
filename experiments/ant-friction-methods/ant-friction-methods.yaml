description: Three arms of Dohare et al. 2024 over their first 10M steps, and a fresh agent (about twelve core-hours)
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
  fresh agent on the last friction:
    # A friction follows from its task's place in the list, so the first four stay, for one step that learns nothing.
    sequence.order:
      - {task: ant-1, steps: 1, agent: &still {learning_rate: 0}}
      - {task: ant-2, steps: 1, agent: *still}
      - {task: ant-3, steps: 1, agent: *still}
      - {task: ant-4, steps: 1, agent: *still}
      - ant-5
    agent.boundary.optimizer: reset
seeds: 3
