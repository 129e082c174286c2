description: PPO with one head on six Atari games over five cycles (Powers et al. 2022)
sequence: atari-cora
agent: {preset: ppo-atari, task_identity: none}
evaluation: {episodes: 10, every: 250k, greedy: true}
checkpoint: {every: 1M}
