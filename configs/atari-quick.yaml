description: PPO with EWC, pseudo-rehearsal and continual backprop on three Atari games, in minutes on a CPU
sequence: atari-quick
# The methods' strengths suit this weight of the critic. With the preset's, Breakout is not always learned.
agent: {preset: ppo-atari-fast, vf_coef: 3}
methods:
  ewc: {strength: 0.01}
  pseudo_rehearsal: {strength: 2, batch_size: 32, generator: tiles}
  continual_backprop: {}
evaluation: {episodes: 12, every: 0}
