description: PQN with a small MLP, for classic control
algorithm: pqn
net_arch: [128, 128]
