description: EWC, pseudo-rehearsal and continual backprop together on three Atari games (about 40 core-minutes)
sequence: atari-quick
agent: {preset: ppo-atari-fast, vf_coef: 3, boundary: {optimizer: reset}}
methods:
  ewc: {strength: 0.01, normalize: false, q_values: values}
  pseudo_rehearsal:
    strength: 2
    generator: tiles
    weighting: fixed
    relabel: true
    pool_size: 1024
    tasks_per_update: 2
  continual_backprop: {fold_mean: false, max_utility: null, count_rehearsed: false, protect: 0}
evaluation: {episodes: 12, every: 0}
variants:
  atari-quick: {}
seeds: 3
