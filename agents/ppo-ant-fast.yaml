description: PPO with normalised inputs and rewards, which makes Ant walk in minutes on a CPU
algorithm: ppo
net_arch: [128, 128]
log_std_init: -1
normalize_observations: true
normalize_rewards: true
n_envs: 16
n_steps: 64
batch_size: 256
n_epochs: 5
learning_rate: 1e-3
gamma: 0.98
gae_lambda: 0.85
