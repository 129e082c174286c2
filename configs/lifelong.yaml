description: One fixed network learns a hundred tasks, with pseudo-rehearsal and continual backprop, in minutes on a CPU
sequence: lifelong
agent:
  algorithm: ppo
  net_arch: [128, 128]
  activation_fn: relu
  n_envs: 32
  n_steps: 32
  batch_size: 256
  learning_rate: 5e-3
  learning_rate_end_factor: 0.15
  gamma: 0.98
  gae_lambda: 0.9
methods: [pseudo_rehearsal, continual_backprop]
evaluation: {episodes: 8, every: 0, tasks: current, full_every: 20, probe_states: 256}
