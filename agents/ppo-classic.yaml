description: PPO with two small MLPs and heads for each task, for classic control
algorithm: ppo
net_arch: [64, 64]
activation_fn: tanh
n_envs: 16
n_steps: 64
batch_size: 256
n_epochs: 4
learning_rate: 3e-3
learning_rate_end_factor: 0.15
ent_coef: 0.01
boundary: {optimizer: reset_unless_trac}
