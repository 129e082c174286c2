description: Pseudo-rehearsal and continual backprop on MinAtar, alone and together (about 1.5 core-hours)
sequence: {preset: minatar, steps_per_task: 100k, cycles: 2}
agent: ppo-minatar
evaluation: {episodes: 16, every: 0}
# Of each kind of method, the one with the highest final score in minatar-screening.
variants:
  fine-tuning: {}
  pseudo-rehearsal:
    methods: [pseudo_rehearsal]
  continual backprop:
    methods:
      continual_backprop: {replacement_rate: 3e-4}
  both:
    methods:
      pseudo_rehearsal: {}
      continual_backprop: {replacement_rate: 3e-4}
  both, protected:
    methods:
      pseudo_rehearsal: {}
      continual_backprop: {replacement_rate: 3e-4, count_rehearsed: true}
seeds: 5
references: [scratch]
