description: Forgetting and lost plasticity over a hundred tasks, with each remedy alone and the two together
preset: lifelong
variants:
  fine-tuning: {methods: []}
  pseudo-rehearsal: {methods.continual_backprop: false}
  continual backprop: {methods.pseudo_rehearsal: false}
  both: {}
  both with relabelling: {methods.pseudo_rehearsal.relabel: true}
  redo:
    methods: {pseudo_rehearsal: false, continual_backprop: false, redo: {}}
  shrink_perturb:
    methods: {pseudo_rehearsal: false, continual_backprop: false, shrink_perturb: {}}
  l2_init:
    methods: {pseudo_rehearsal: false, continual_backprop: false, l2_init: {}}
  normalize_project:
    methods: {pseudo_rehearsal: false, continual_backprop: false, normalize_project: {}}
  c_chain:
    methods: {pseudo_rehearsal: false, continual_backprop: false, c_chain: {}}
  parseval:
    methods: {pseudo_rehearsal: false, continual_backprop: false, parseval: {}}
seeds: 5
references: [scratch]
