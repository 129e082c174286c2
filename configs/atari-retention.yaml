description: Fine-tuning, EWC and three kinds of rehearsal on three Atari games (about 5 core-hours)
sequence:
  steps_per_task: 150k
  tasks: [kung_fu_master, krull, road_runner]
agent: ppo-atari-small
evaluation: {episodes: 30, every: 0}
# EWC's and pseudo-rehearsal's settings come from atari-screening. The two controls take the same strength.
variants:
  fine-tuning: {}
  ewc:
    methods: {ewc: {strength: 100}}
  pseudo-rehearsal:
    methods: {pseudo_rehearsal: {strength: 10, feature_weight: 0.3}}
  pseudo-rehearsal on noise:
    methods: {pseudo_rehearsal: {strength: 10, generator: noise}}
  stored rehearsal:
    methods: {rehearsal: {strength: 10}}
seeds: 3
