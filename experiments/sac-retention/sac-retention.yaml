description: SAC on Pendulum and then on its mirror image, with and without pseudo-rehearsal (about ten core-minutes)
sequence:
  steps_per_task: 7k
  task_defaults: {env: Pendulum-v1, high: -150}
  tasks:
    - {name: pendulum}
    # The same observation now calls for the opposite torque.
    - {name: mirrored, wrappers: [{name: ArrangeObservation, kwargs: {scale: [1, -1, -1]}}]}
agent: {preset: sac-classic, task_identity: input, identity_scale: 3}
evaluation: {episodes: 20, every: 0}
shared_visits: 1
variants:
  fine-tuning: {}
  pseudo-rehearsal: {methods: [pseudo_rehearsal]}
seeds: 3
