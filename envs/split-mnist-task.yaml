description: Five pairs of digits, with a head of two outputs for each
steps_per_task: 256k
task_defaults: {env: mnist, kwargs: {classes: 2, labels: within_task}}
tasks: [{repeat: 5}]
