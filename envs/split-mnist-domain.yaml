description: Five pairs of digits, which share two outputs
steps_per_task: 256k
hide_identity: true
task_defaults: {env: mnist, kwargs: {classes: 2, labels: within_task}}
tasks: [{repeat: 5}]
