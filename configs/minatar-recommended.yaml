description: PPO with pseudo-rehearsal and continual backprop, the winner of minatar-recipe
sequence: {preset: minatar, steps_per_task: 100k, cycles: 2}
agent: ppo-minatar
methods:
  pseudo_rehearsal: {}
  continual_backprop: {replacement_rate: 3e-4}
evaluation: {episodes: 16, every: 0}
