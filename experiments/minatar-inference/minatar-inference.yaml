description: Pseudo-rehearsal and continual backprop on MinAtar, with the tasks inferred and with the tasks told
preset: minatar-no-labels
variants:
  told:
    task_inference: null
    sequence: {hide_identity: false, hide_boundaries: false}
  forget-me-not: {}
  curl: {task_inference.method: curl}
seeds: 3
