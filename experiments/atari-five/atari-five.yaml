description: Five Atari games in a row, against a specialist for each (about six core-hours)
sequence:
  preset: atari-quick
  steps_per_task: 200k
  tasks: [pong, breakout, boxing, qbert, space_invaders]
# The archived results use this weight of the critic.
agent: {preset: ppo-atari-fast, vf_coef: 3}
evaluation: {episodes: 30, every: 0, tasks: current}
shared_visits: 1
variants:
  fine-tuning: {}
  ewc:
    methods: {ewc: {strength: 0.03}}
  pseudo-rehearsal:
    methods:
      pseudo_rehearsal: &rehearsal {strength: 4, generator: tiles}
  pseudo-rehearsal on noise:
    methods: {pseudo_rehearsal: {strength: 4, generator: noise}}
  pseudo-rehearsal and continual backprop:
    methods: {pseudo_rehearsal: *rehearsal, continual_backprop: {}}
seeds: 3
references: [scratch]
