description: The recommended methods on six Atari games, beside fine-tuning and EWC (about twelve core-hours)
preset: atari-human
methods: []
variants:
  fine-tuning: {}
  ewc: {methods: [ewc]}
  recommended: {methods: [pseudo_rehearsal, continual_backprop]}
# Seed 0 helped to choose the budget.
seeds: [1, 2, 3]
