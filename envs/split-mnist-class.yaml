description: Five pairs of digits, told apart among all ten
steps_per_task: 256k
hide_identity: true
task_defaults: {env: mnist, kwargs: {classes: 2, labels: original}}
tasks: [{repeat: 5}]
