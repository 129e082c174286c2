description: Forgetting and lost plasticity over a hundred tasks, with each remedy alone and the two together
preset: lifelong
methods: []
variants:
  fine-tuning: {}
  pseudo-rehearsal: {methods: [pseudo_rehearsal]}
  continual backprop: {methods: [continual_backprop]}
  both: {methods: [pseudo_rehearsal, continual_backprop]}
  both with relabelling: {methods: {pseudo_rehearsal: {relabel: true}, continual_backprop: {}}}
  redo: {methods: [redo]}
  shrink_perturb: {methods: [shrink_perturb]}
  l2_init: {methods: [l2_init]}
  normalize_project: {methods: [normalize_project]}
  c_chain: {methods: [c_chain]}
  parseval: {methods: [parseval]}
seeds: 5
references: [scratch]
