description: Pseudo-rehearsal and continual backprop with no settings, over a hundred tasks (about 15 core-minutes)
preset: lifelong
variants:
  both: {}
seeds: 3
