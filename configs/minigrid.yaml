description: PPO with no method on three MiniGrid rooms
sequence: minigrid
agent: ppo-minigrid
evaluation: {episodes: 16, every: 0}
