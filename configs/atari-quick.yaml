description: PPO with EWC, pseudo-rehearsal and continual backprop on three Atari games, in minutes on a CPU
sequence: atari-quick
agent: ppo-atari-fast
methods:
  ewc: {strength: 0.01}
  pseudo_rehearsal: {strength: 2, batch_size: 32, generator: tiles}
  continual_backprop: {}
evaluation: {episodes: 12, every: 0}
