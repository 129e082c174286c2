description: A hundred passes through MNIST, each with the pixels in a new order
steps_per_task: 60k
hide_identity: true
task_defaults: {env: mnist, observations: {layout: vector, divide_by: 255}}
tasks: [{repeat: 100, view: permutation}]
