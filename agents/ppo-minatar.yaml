description: PPO with MinAtar's small CNN
algorithm: ppo
encoder: minatar_cnn
n_envs: 32
n_steps: 32
batch_size: 256
n_epochs: 3
learning_rate: 2e-3
learning_rate_end_factor: 0.1
ent_coef: 0.01
