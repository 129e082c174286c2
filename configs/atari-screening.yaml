description: The candidate settings for atari-retention, on a tuning seed and a shorter sequence
sequence:
  steps_per_task: 150k
  tasks: [kung_fu_master, {env: krull, steps: 50k}]
agent: ppo-atari-small
evaluation: {episodes: 10, every: 0}
variants:
  fine-tuning: {}
  ewc:
    grid: {methods.ewc.strength: [10, 100, 1000]}
  pseudo-rehearsal:
    grid:
      methods.pseudo_rehearsal.strength: [1, 10]
      methods.pseudo_rehearsal.feature_weight: [0, 0.3]
  pseudo-rehearsal on noise:
    methods: {pseudo_rehearsal: {generator: noise}}
seeds: [100]
