description: PPO with a CNN that a CPU can train
algorithm: ppo
encoder: small_cnn
n_envs: 16
n_steps: 32
batch_size: 128
n_epochs: 3
learning_rate: 1e-3
learning_rate_end_factor: 0.1
ent_coef: 0.01
