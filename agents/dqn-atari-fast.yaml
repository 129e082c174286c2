description: Double DQN on standardised frames, which learns Atari games in minutes on a CPU
algorithm: dqn
encoder: patch_cnn
normalize_observations: true
layer_norm: dense
n_envs: 16
batch_size: 64
learning_rate: 5e-4
learning_rate_end_factor: 0.2
adam_eps: 1e-5
n_steps: 8
buffer_size: 100k
learning_starts: 2k
target_update_interval: 2k
exploration_fraction: 0.15
exploration_final_eps: 0.02
boundary: {optimizer: reset_unless_trac}
