description: Pseudo-rehearsal and continual backprop on MinAtar, with the tasks inferred and with the tasks told
preset: minatar-no-labels
methods:
  pseudo_rehearsal:
    strength: 1
    generator: vae
    batch_size: 64
    weighting: fixed
    relabel: true
    pool_size: 1024
    tasks_per_update: 2
  continual_backprop: {replacement_rate: 3e-4, fold_mean: false, max_utility: null, count_rehearsed: false, protect: 0}
variants:
  told:
    task_inference: null
    sequence: {hide_identity: false, hide_boundaries: false}
  forget-me-not: {}
  curl: {task_inference.method: curl}
seeds: 5
