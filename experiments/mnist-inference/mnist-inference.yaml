description: Whether MNIST's digits are told apart when they arrive one class at a time
sequence:
  steps_per_task: 6k
  hide_identity: true
  hide_boundaries: true
  tasks: [{env: mnist, repeat: 10, kwargs: {classes: 1}}]
# The supervised agent's labels would give the task away, so PPO plays the digits as a bandit.
agent: {algorithm: ppo, encoder: mlp, net_arch: [32], n_envs: 32, n_steps: 8, batch_size: 256, n_epochs: 1}
evaluation: {every: 0, tasks: current, probe_states: 0}
variants:
  forget-me-not: {task_inference: {method: forget_me_not, max_tasks: 16}}
  curl: {task_inference: {method: curl, max_tasks: 16}}
seeds: 3
