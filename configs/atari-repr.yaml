description: RePR with DQN on three Atari games (Atkinson et al. 2021)
sequence: atari-repr
agent: {preset: dqn-atari, buffer_size: 200k}
methods:
  repr: {generator_states: 50k, generator_steps: 200k, transfer_steps: 500k, learning_rate: 2.5e-4, batch_size: 32}
evaluation: {episodes: 30, every: 250k, epsilon: 0.05}
checkpoint: {every: 1M}
