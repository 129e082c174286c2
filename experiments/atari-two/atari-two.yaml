description: Pong and then Breakout, under fine-tuning, EWC and pseudo-rehearsal (about 50 core-minutes)
sequence:
  preset: atari-quick
  tasks: [{env: pong, steps: 200k}, {env: breakout, steps: 100k}]
agent: ppo-atari-fast
evaluation: {episodes: 10, every: 0}
shared_visits: 1
variants:
  fine-tuning: {}
  ewc:
    methods: {ewc: {strength: 2}}
  pseudo-rehearsal:
    methods: {pseudo_rehearsal: {strength: 0.5, generator: tiles}}
seeds: 3
