description: EWC, pseudo-rehearsal and continual backprop together on three Atari games (about 40 core-minutes)
sequence: atari-quick
agent: {preset: ppo-atari-fast, vf_coef: 3}
methods:
  ewc: {strength: 0.01}
  pseudo_rehearsal: {strength: 2, batch_size: 32, generator: tiles}
  continual_backprop: {}
evaluation: {episodes: 12, every: 0}
variants:
  atari-quick: {}
seeds: 3
