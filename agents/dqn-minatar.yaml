description: Double DQN with MinAtar's small CNN
algorithm: dqn
encoder: minatar_cnn
n_envs: 8
batch_size: 64
learning_rate: 5e-4
n_steps: 3
buffer_size: 100k
learning_starts: 1k
target_update_interval: 1k
exploration_fraction: 0.2
exploration_final_eps: 0.05
