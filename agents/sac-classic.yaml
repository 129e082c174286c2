description: SAC with small MLPs, for classic control with continuous actions
algorithm: sac
net_arch: [64, 64]
learning_rate: 1e-3
batch_size: 128
gamma: 0.98
tau: 0.01
learning_starts: 500
