description: Three Atari games in a row (Atkinson et al. 2021)
steps_per_task: 5M  # 20M frames
tasks: [road_runner, boxing, jamesbond]
