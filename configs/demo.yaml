description: Pong lost under Pooyan and kept by pseudo-rehearsal, and Ant under changing friction
sequence:
  preset: atari-quick
  # The table of human scores lacks Pooyan, so `high` is an arbitrary figure, on which the mean scores depend too.
  tasks: [{env: pong, steps: 220k}, {env: pooyan, steps: 120k, high: 2000}]
# Both games have six actions, so they share one head, which makes the forgetting quick. With two heads it is slow.
agent: {preset: ppo-atari-fast, task_identity: input}
evaluation: {episodes: 20, every: 0}
shared_visits: 1
variants:
  fine-tuning: {}
  pseudo-rehearsal: {methods: [pseudo_rehearsal]}
  continual backprop + L2:
    sequence: {preset: ant-quick, steps_per_task: 300k}
    agent:
      preset: ppo-ant-fast
      gamma: 0.99
      gae_lambda: 0.9
      learning_rate_end_factor: 0.2
      betas: [0.99, 0.99]
      weight_decay: 2e-4
      ent_coef: 0.005
    methods: [continual_backprop]
    evaluation.episodes: 5
    shared_visits: 0
seeds: 1
