description: PPO on six Atari games over five cycles (Powers et al. 2022)
sequence: atari-cora
agent: ppo-atari
evaluation: {episodes: 10, every: 250k}
checkpoint: {every: 1M}
