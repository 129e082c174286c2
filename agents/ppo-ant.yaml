description: PPO with the settings of Dohare et al. 2024, for Ant
algorithm: ppo
net_arch: [256, 256]
init: lecun_uniform
first_fan_in: 111  # Their Ant-v3 has 84 more inputs, which are zero.
task_identity: none
n_envs: 1
n_steps: 2048
batch_size: 128
n_epochs: 10
learning_rate: 1e-4
adam_eps: 1e-8
vf_coef: 1
normalize_advantage: rollout
max_grad_norm: null
clip_actions: false
bootstrap_time_limits: false
