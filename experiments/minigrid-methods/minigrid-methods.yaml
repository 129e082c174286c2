description: What fine-tuning and the recommended methods keep of three MiniGrid rooms (about 8 core-minutes)
sequence:
  preset: minigrid
  steps_per_task: 30k
  tasks:
    - {env: MiniGrid-DoorKey-5x5-v0, name: door_key, steps: 60k}
    - {env: MiniGrid-LavaGapS5-v0, name: lava_gap}
    - {env: MiniGrid-Empty-Random-6x6-v0, name: empty}
agent: ppo-minigrid
evaluation: {episodes: 16, every: 0, probe_states: 0}
variants:
  fine-tuning: {}
  recommended: {methods: [pseudo_rehearsal, continual_backprop]}
seeds: 3
