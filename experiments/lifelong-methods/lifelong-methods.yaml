description: Forgetting and lost plasticity over a hundred tasks, with each remedy alone and the two together
preset: lifelong
methods: []
evaluation: {probe_states: 1000}
variants:
  fine-tuning: {}
  pseudo-rehearsal:
    methods:
      pseudo_rehearsal: &rehearsal {generator: gaussian, strength: 5, weighting: fixed, pool_size: 256}
  continual backprop:
    methods:
      continual_backprop: &resets
        {replacement_rate: 3e-4, fold_mean: false, max_utility: null, count_rehearsed: false, protect: 0}
  both:
    methods: &both {pseudo_rehearsal: *rehearsal, continual_backprop: *resets}
  both with relabelling: {methods: *both, methods.pseudo_rehearsal.relabel: true}
  redo:
    methods:
      redo:
        moments: typical
        reset_targets: true
        states: 1
        unresponsive: false
        earliest: null
        count_rehearsed: false
        protect: 0
  shrink_perturb: {methods: [shrink_perturb]}
  l2_init: {methods: [l2_init]}
  normalize_project: {methods: [normalize_project]}
  c_chain: {methods: {c_chain: {cross_entropy_scale: null}}}
  parseval: {methods: [parseval]}
seeds: 5
references: [scratch]
