description: Plain SGD and continual backprop on online permuted MNIST
preset: permuted-mnist
variants:
  sgd: {}
  continual backprop:
    # The paper's rate of 1e-5 an example, at 30 examples an update.
    methods: {continual_backprop: {replacement_rate: 3e-4, max_utility: null}}
seeds: 1
