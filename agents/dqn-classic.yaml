description: Double DQN with a small MLP and a head for each task, for classic control
algorithm: dqn
net_arch: [64, 64]
activation_fn: tanh
n_envs: 16
batch_size: 128
learning_rate: 4e-3
learning_rate_end_factor: 0.025
n_steps: 5
normalize_rewards: true  # Bounded tanh features fit large Q-values badly.
buffer_size: 100k
target_update_interval: 500
exploration_fraction: 0.3
exploration_final_eps: 0.02
