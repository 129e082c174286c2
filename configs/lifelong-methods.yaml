description: Forgetting and lost plasticity over a hundred tasks, with each remedy alone and the two together
preset: lifelong
variants:
  fine-tuning: {methods: []}
  pseudo-rehearsal: {methods.continual_backprop: false}
  continual backprop: {methods.pseudo_rehearsal: false}
  both: {}
  redo:
    methods: {pseudo_rehearsal: false, continual_backprop: false, redo: {}}
  shrink and perturb:
    methods: {pseudo_rehearsal: false, continual_backprop: false, shrink_perturb: {}}
  l2-init:
    methods: {pseudo_rehearsal: false, continual_backprop: false, l2_init: {}}
seeds: 5
references: [scratch]
