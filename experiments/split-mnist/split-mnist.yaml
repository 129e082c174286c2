description: The Split MNIST table of van de Ven et al. 2022, with their settings, over three seeds
preset: split-mnist-task
evaluation: {every: 0}
variants:
  task-none: {}
  task-joint: {sequence.joint: true}
  task-separate: {methods: [separate], agent.net_arch: [100, 100]}
  task-xdg: {methods: {xdg: {gated: 0.9}}}
  task-ewc: {methods: {ewc: {strength: 1e5, states: 12000, normalize: false, q_values: values}}}
  task-si: {methods: {si: {strength: 10, normalize: false}}}
  # Their distillation has no factor of T², which is 4.
  task-lwf: {methods: {lwf: {states: 32768, strength: 0.25, weighting: per_task}}}
  task-fromp: {methods: {fromp: {strength: 0.01, candidates: 16384}}}
  task-generative-replay:
    methods: &generative
      pseudo_rehearsal:
        strength: 1
        batch_size: 64
        tasks_per_update: 2
        pool_size: 1024
        weighting: per_task
        generator: dense_vae
        conditional: true
        generator_states: 12000
        # At 64 states a step, a fit sees the 256,000 states that their generator sees of the first task.
        generator_steps: 4000
        latent_size: 100
  task-brain-inspired-replay: {methods: {brain_inspired_replay: {gated: 0}}}
  task-experience-replay:
    methods: &stored
      rehearsal: {weighting: per_task, targets: labels, memory_size: 1000}
  task-agem:
    methods: &projected
      agem: {targets: labels, memory_size: 1000}

  domain-none: {sequence: split-mnist-domain}
  domain-joint: {sequence: {preset: split-mnist-domain, joint: true}}
  domain-ewc:
    sequence: split-mnist-domain
    methods: {ewc: {strength: 1e10, states: 12000, normalize: false, q_values: values}}
  domain-si: {sequence: split-mnist-domain, methods: {si: {strength: 5e4, normalize: false}}}
  domain-lwf: {sequence: split-mnist-domain, methods: {lwf: {states: 32768, strength: 0.25, weighting: per_task}}}
  domain-fromp: {sequence: split-mnist-domain, methods: {fromp: {strength: 10, candidates: 16384}}}
  domain-generative-replay: {sequence: split-mnist-domain, methods: *generative}
  domain-brain-inspired-replay: {sequence: split-mnist-domain, methods: {brain_inspired_replay: {gate_by: task}}}
  domain-experience-replay: {sequence: split-mnist-domain, methods: *stored}
  domain-agem: {sequence: split-mnist-domain, methods: *projected}

  class-none: {sequence: split-mnist-class}
  class-joint: {sequence: {preset: split-mnist-class, joint: true}}
  class-ewc:
    sequence: split-mnist-class
    methods: {ewc: {strength: 1e9, states: 12000, normalize: false, q_values: values}}
  class-si: {sequence: split-mnist-class, methods: {si: {strength: 5e3, normalize: false}}}
  class-lwf: {sequence: split-mnist-class, methods: {lwf: {states: 32768, strength: 0.25}}}
  class-fromp: {sequence: split-mnist-class, methods: {fromp: {strength: 1000, candidates: 16384}}}
  class-generative-replay: {sequence: split-mnist-class, methods: *generative}
  class-brain-inspired-replay: {sequence: split-mnist-class, methods: [brain_inspired_replay]}
  class-experience-replay: {sequence: split-mnist-class, methods: *stored}
  class-agem: {sequence: split-mnist-class, methods: *projected}
  class-icarl: {sequence: split-mnist-class, methods: [icarl]}
seeds: [0, 1, 2]
