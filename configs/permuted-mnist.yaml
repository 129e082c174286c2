description: Loss of plasticity under plain SGD on online permuted MNIST, after Dohare et al. 2024
sequence: permuted-mnist
agent:
  algorithm: supervised
  net_arch: [100, 100, 100]
  init: orthogonal
  optimizer: sgd
  # The paper has batches of 1 at a rate of 0.003. This keeps the step for each example, in a thirtieth of the updates.
  batch_size: 30
  learning_rate: 0.09
  n_steps: 20
evaluation: {tasks: current, every: 0}
log_every: 60k
