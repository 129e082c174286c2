description: Networks that wear out at different speeds, each beside a fresh agent on every task
sequence:
  steps_per_task: 16k
  hide_identity: true
  tasks:
    - env: CartPole-v1
      name: view
      repeat: 6
      max_episode_steps: 200
      low: 22
      high: 200
      wrappers: [{name: ArrangeObservation, kwargs: {scale: [1, 1, 10, 1]}}]
      view: {kind: linear, size: 16}
agent:
  algorithm: ppo
  net_arch: [128, 128]
  n_envs: 32
  n_steps: 32
  batch_size: 256
  learning_rate_end_factor: 0.15
  gamma: 0.98
  gae_lambda: 0.9
variants:
  rate 0.005: {agent: {learning_rate: 5e-3}}
  rate 0.005, continual backprop: {agent: {learning_rate: 5e-3}, methods: [continual_backprop]}
  rate 0.02: {agent: {learning_rate: 2e-2}}
  rate 0.02, continual backprop: {agent: {learning_rate: 2e-2}, methods: [continual_backprop]}
  rate 0.02, l2_init: {agent: {learning_rate: 2e-2}, methods: [l2_init]}
evaluation: {episodes: 16, every: 0, tasks: current}
references: [scratch]
seeds: 3
compile: false
