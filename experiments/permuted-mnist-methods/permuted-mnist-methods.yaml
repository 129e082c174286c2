description: Plain SGD and continual backprop on online permuted MNIST
preset: permuted-mnist
variants:
  sgd: {}
  continual backprop:
    # The paper's rate of 1e-5 an example, at 30 examples an update.
    methods:
      continual_backprop:
        replacement_rate: 3e-4
        maturity: 100
        fold_mean: false
        max_utility: null
        count_rehearsed: false
        protect: 0
seeds: 1
