description: Pong and then Breakout, under fine-tuning, EWC and pseudo-rehearsal (about 50 core-minutes)
sequence:
  preset: atari-quick
  tasks: [{env: pong, steps: 200k}, {env: breakout, steps: 100k}]
agent: {preset: ppo-atari-fast, boundary: {optimizer: reset}}
evaluation: {episodes: 10, every: 0}
shared_visits: 1
variants:
  fine-tuning: {}
  ewc:
    methods: {ewc: {strength: 2, normalize: false, q_values: values}}
  pseudo-rehearsal:
    methods:
      pseudo_rehearsal:
        strength: 0.5
        generator: tiles
        batch_size: 64
        weighting: fixed
        relabel: true
        pool_size: 1024
        tasks_per_update: 2
seeds: 3
