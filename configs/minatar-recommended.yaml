description: PPO with pseudo-rehearsal and continual backprop on three MinAtar games, twice round
sequence: {preset: minatar, steps_per_task: 100k, cycles: 2}
agent: ppo-minatar
methods: [pseudo_rehearsal, continual_backprop]
evaluation: {episodes: 16, every: 0}
