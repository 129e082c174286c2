description: A hundred CartPoles, each seen through its own random linear view, with no identity
steps_per_task: 20k
hide_identity: true
task_defaults:
  env: CartPole-v1
  max_episode_steps: 200
  low: 22
  high: 200
  wrappers: [{name: ArrangeObservation, kwargs: {scale: [1, 1, 10, 1]}}]
tasks:
  - {name: view, repeat: 100, view: {kind: linear, size: 16}}
