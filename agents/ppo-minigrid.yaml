description: PPO with a small CNN on MiniGrid's 7×7 view
algorithm: ppo
encoder: minatar_cnn
net_arch: [64]
normalize_observations: true
n_envs: 16
n_steps: 32
batch_size: 128
n_epochs: 4
learning_rate: 2e-3
learning_rate_end_factor: 0.1
gamma: 0.95
ent_coef: 0.002
# Until the first reward, normalising would magnify the critic's noise, and the policy would stop exploring.
normalize_advantage: none
