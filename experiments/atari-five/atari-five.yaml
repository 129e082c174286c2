description: Five Atari games in a row, against a specialist for each (about six core-hours)
sequence:
  preset: atari-quick
  steps_per_task: 200k
  tasks: [pong, breakout, boxing, qbert, space_invaders]
agent: {preset: ppo-atari-fast, vf_coef: 3, boundary: {optimizer: reset}}
evaluation: {episodes: 30, every: 0, tasks: current}
shared_visits: 1
variants:
  fine-tuning: {}
  ewc:
    methods: {ewc: {strength: 0.03, normalize: false, q_values: values}}
  pseudo-rehearsal:
    methods:
      pseudo_rehearsal: &rehearsal
        strength: 4
        generator: tiles
        batch_size: 64
        weighting: fixed
        relabel: true
        pool_size: 1024
        tasks_per_update: 2
  pseudo-rehearsal on noise:
    methods:
      pseudo_rehearsal:
        strength: 4
        generator: noise
        batch_size: 64
        weighting: fixed
        relabel: true
        pool_size: 1024
        tasks_per_update: 2
  pseudo-rehearsal and continual backprop:
    methods:
      pseudo_rehearsal: *rehearsal
      continual_backprop: {fold_mean: false, max_utility: null, count_rehearsed: false, protect: 0}
seeds: 3
references: [scratch]
