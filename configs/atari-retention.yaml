description: Fine-tuning, EWC and three kinds of rehearsal on three Atari games (about 6 core-hours)
sequence: atari-mini
agent: ppo-atari-small
evaluation: {episodes: 30, every: 0}
variants:
  fine-tuning: {}
  ewc:
    methods: [ewc]
    tune: {methods.ewc.strength: [10, 100, 1000]}
  pseudo-rehearsal: {methods: [pseudo_rehearsal]}
  pseudo-rehearsal on noise: {methods: {pseudo_rehearsal: {generator: noise}}}
  stored rehearsal: {methods: [rehearsal]}
tuning: {seeds: [100]}
seeds: 3
