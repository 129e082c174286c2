description: Pong partly forgotten under Breakout and kept by pseudo-rehearsal, and Ant under changing friction
sequence:
  preset: atari-quick
  tasks: [{env: pong, steps: 200k}, {env: breakout, steps: 100k}]
agent: ppo-atari-fast
evaluation: {episodes: 10, every: 0}
shared_visits: 1
variants:
  fine-tuning: {}
  continual backprop + L2:
    sequence: ant-quick
    agent: {preset: ppo-ant-fast, betas: [0.99, 0.99], weight_decay: 1e-3}
    methods: {continual_backprop: {maturity: 1000}}
    shared_visits: 0
  pseudo-rehearsal:
    methods: {pseudo_rehearsal: {strength: 0.5, generator: tiles}}
seeds: 1
