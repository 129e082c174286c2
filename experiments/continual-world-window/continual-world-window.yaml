description: A small SAC on one easy task of continual-world, against a random policy (about 6 core-minutes)
sequence:
  preset: continual-world
  steps_per_task: 35k
  tasks: [{env: Meta-World/window-close-v3, name: window-close}]
agent:
  algorithm: sac
  net_arch: [128, 128]
  normalize_observations: true
  learning_rate: 1e-3
  batch_size: 128
  gamma: 0.95
  tau: 0.02
  learning_starts: 2k
  n_envs: 2
evaluation: {episodes: 20, every: 0, probe_states: 0}
variants:
  sac: {}
seeds: 2
references: [random]
