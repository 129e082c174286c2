description: EWC and pseudo-rehearsal with no settings, on two pairs of Atari games (about 90 core-minutes)
sequence: {preset: atari-quick, steps_per_task: 200k}
agent: ppo-atari-fast
evaluation: {episodes: 16, every: 0}
shared_visits: 1
variants:
  fine-tuning: {}
  ewc: {methods: [ewc]}
  pseudo-rehearsal: {methods: [pseudo_rehearsal]}
grid:
  # The defaults were tuned on the first pair alone.
  sequence.tasks: [[pong, breakout], [qbert, gopher]]
seeds: 2
