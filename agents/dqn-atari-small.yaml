description: Double DQN with a CNN that a CPU can train
algorithm: dqn
encoder: small_cnn
n_envs: 16
batch_size: 64
learning_rate: 5e-4
adam_eps: 1.5e-4
n_steps: 5
buffer_size: 100k
learning_starts: 1k
target_update_interval: 2k
exploration_fraction: 0.2
exploration_final_eps: 0.02
