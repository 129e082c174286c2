description: EWC and pseudo-rehearsal with no settings on classic-mix, under PPO and DQN (about 12 core-minutes)
sequence: classic-mix
agent: ppo-classic
evaluation: {every: 0}
variants:
  fine-tuning: {}
  ewc: {methods: [ewc]}
  pseudo-rehearsal: {methods: [pseudo_rehearsal]}
grid:
  agent: [ppo-classic, dqn-classic]
seeds: 5
