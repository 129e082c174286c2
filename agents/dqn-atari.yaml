description: Double DQN with the Nature CNN and a head for each game
algorithm: dqn
encoder: nature_cnn
n_envs: 4  # One update for every four steps.
batch_size: 32
learning_rate: 1e-4
adam_eps: 1.5e-4
n_steps: 3
buffer_size: 1M
learning_starts: 20k
target_update_interval: 8k
exploration_fraction: 0.1
exploration_final_eps: 0.01
