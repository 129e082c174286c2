description: A classifier on class-incremental Split MNIST, by the protocol of van de Ven et al. 2022
sequence: split-mnist-class
agent: {algorithm: supervised, encoder: mlp, net_arch: [400, 400]}
