description: Whether three Atari games are told apart, and recognised when they return
sequence:
  preset: atari-quick
  tasks: [pong, breakout, boxing]
  steps_per_task: 8k
  cycles: 2
  hide_identity: true
  hide_boundaries: true
agent: {preset: ppo-atari-fast, vf_coef: 3, boundary: {optimizer: reset}}
evaluation: {episodes: 1, every: 0, max_episode_steps: 10, probe_states: 0}
variants:
  forget-me-not: {task_inference: forget_me_not}
  curl: {task_inference: curl}
seeds: 3
