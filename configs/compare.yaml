description: Fine-tuning, EWC and pseudo-rehearsal on classic-mix, over three seeds
sequence: classic-mix
agent: ppo-classic
evaluation: {every: 12500}
variants:
  fine-tuning: {}
  ewc: {methods: [ewc]}
  pseudo-rehearsal: {methods: [pseudo_rehearsal]}
seeds: [0, 1, 2]
references: [scratch]
