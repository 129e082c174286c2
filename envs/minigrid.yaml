description: Three small MiniGrid rooms that PPO learns on a CPU (needs the minigrid extra)
steps_per_task: 60k
task_defaults:
  wrappers: ["minigrid.wrappers:ImgObsWrapper"]
  # The view holds codes from 0 to 10, though it is declared as bytes up to 255.
  observations: {divide_by: 10}
  # The reward is 1 at the goal, less a little for each step, and 0 otherwise.
  low: 0
  high: 1
tasks:
  - {env: MiniGrid-DoorKey-5x5-v0, name: door_key}
  - {env: MiniGrid-LavaGapS5-v0, name: lava_gap}
  - {env: MiniGrid-Empty-Random-6x6-v0, name: empty}
