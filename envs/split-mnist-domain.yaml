description: Five pairs of digits, which share two outputs
steps_per_task: 256k
hide_identity: true
tasks:
  - {env: mnist, repeat: 5, kwargs: {classes: 2, labels: within_task}}
