description: Three Atari games that need sight, in small frames that a CPU learns from in minutes
steps_per_task: 160k
task_defaults:
  kwargs: {screen_size: 42, full_action_space: false, terminal_on_life_loss: true}
tasks: [pong, breakout, gopher]
