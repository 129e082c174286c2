description: DQN on MinAtar's Breakout alone, to compare with Young and Tian 2019
sequence:
  preset: minatar
  tasks: [{env: MinAtar/Breakout-v0, name: breakout}]
agent: dqn-minatar
evaluation: {episodes: 100, every: 100k}
variants:
  dqn: {}
seeds: 3
