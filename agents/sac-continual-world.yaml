description: SAC with the settings of Continual World (Wołczyk et al. 2021)
algorithm: sac
net_arch: [256, 256, 256, 256]
activation_fn: leaky_relu
layer_norm: true
learning_rate: 1e-3
batch_size: 128
learning_starts: 10k
train_freq: 50
gradient_steps: 50
boundary: {optimizer: reset_unless_trac, replay_buffer: clear}
