description: EWC with double DQN on ten Atari games (Kirkpatrick et al. 2017)
sequence: atari-ewc
agent:
  preset: dqn-atari
  encoder: ewc_cnn
  task_gains: true
  n_steps: 1
  buffer_size: 250k  # For each of the ten games.
  boundary: {replay_buffer: per_task, epsilon: per_task}
methods:
  ewc: {min_steps: 5M}  # 20M frames
evaluation: {every: 1M, epsilon: 0.05}
checkpoint: {every: 2.5M}
