description: What fine-tuning and the recommended methods keep of three MiniGrid rooms (about 8 core-minutes)
sequence: minigrid
agent: ppo-minigrid
evaluation: {episodes: 16, every: 0, probe_states: 0}
variants:
  fine-tuning: {}
  recommended:
    methods:
      pseudo_rehearsal: {}
      continual_backprop: {replacement_rate: 3e-4}
seeds: 3
