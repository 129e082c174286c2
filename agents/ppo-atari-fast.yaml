description: PPO on standardised frames, which learns Atari games in minutes on a CPU
algorithm: ppo
encoder: patch_cnn
normalize_observations: true
layer_norm: dense
n_envs: 16
n_steps: 32
batch_size: 128
n_epochs: 3
learning_rate: 1e-3
learning_rate_end_factor: 0.1
gamma: 0.98
gae_lambda: 0.9
ent_coef: 0.01
normalize_advantage: rollout
boundary: {optimizer: reset_unless_trac}
