description: The candidates for minatar-recipe, each alone, on a tuning seed
sequence: {preset: minatar, steps_per_task: 100k, cycles: 2}
agent: ppo-minatar
evaluation: {episodes: 16, every: 0}
variants:
  fine-tuning: {}
  pseudo_rehearsal: {methods: [pseudo_rehearsal]}
  continual_backprop: {methods: {continual_backprop: {replacement_rate: 3e-4}}}
  redo: {methods: {redo: {every: 250}}}
  l2_init: {methods: [l2_init]}
  shrink_perturb: {methods: [shrink_perturb]}
  ewc: {methods: [ewc]}
  lwf: {methods: [lwf]}
  pseudo_rehearsal on noise: {methods: {pseudo_rehearsal: {generator: noise}}}
seeds: [100]
references: [scratch]
