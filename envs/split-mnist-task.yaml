description: Five pairs of digits, with a head of two outputs for each
steps_per_task: 256k
tasks:
  - {env: mnist, repeat: 5, kwargs: {classes: 2, labels: within_task}}
