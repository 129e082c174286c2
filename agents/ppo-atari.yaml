description: PPO with the Nature CNN and a head for each game
algorithm: ppo
encoder: nature_cnn
n_envs: 8
n_steps: 128
batch_size: 256
n_epochs: 4
learning_rate: 2.5e-4
learning_rate_end_factor: 0
clip_range: 0.1
ent_coef: 0.01
