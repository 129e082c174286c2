description: The recommended methods on six Atari games, beside fine-tuning and EWC (about five core-hours)
preset: atari-human
methods: []
variants:
  fine-tuning: {}
  ewc: {methods: [ewc]}
  recommended: {methods: [pseudo_rehearsal, continual_backprop]}
seeds: 3
