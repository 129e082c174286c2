description: Continual backprop with no settings, and target_kl, on an Ant that standard PPO loses (about 100 core-minutes)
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
  continual backprop: {methods: [continual_backprop]}
  # If this alone prevents the collapse, its cause may be unstable updates rather than dead units.
  target_kl: {agent.target_kl: 0.03}
seeds: 3
