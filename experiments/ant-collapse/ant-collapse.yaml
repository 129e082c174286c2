description: Standard PPO on Ant under recurring frictions, beside its remedies and two controls (four to eight core-hours)
sequence: {preset: ant-quick, cycles: 3}
agent:
  preset: ppo-ant-fast
  net_arch: [64, 64]
  batch_size: 128
  n_epochs: 8
  adam_eps: 1e-8
  max_grad_norm: null
evaluation: {episodes: 5, every: 0, tasks: current}
variants:
  standard: {}
  L2:
    agent: &l2 {betas: [0.99, 0.99], weight_decay: 1e-3}
  continual backprop:
    methods: &resets
      continual_backprop: {maturity: 1000, fold_mean: false, max_utility: null, count_rehearsed: false, protect: 0}
  continual backprop + L2: {agent: *l2, methods: *resets}
  # If this alone prevents the collapse, its cause is an unstable optimizer rather than dead units.
  target_kl: {agent.target_kl: 0.03}
  fresh agent on the last friction:
    sequence.cycles: 1
    sequence.tasks: [{name: friction-0.05, physics: {friction: 0.05}}]
seeds: 5
