description: The three Atari games of Atkinson et al. 2021 and three that are learned soon, in small frames
preset: atari-quick
steps_per_task: 600k
tasks: [road_runner, boxing, jamesbond, krull, crazy_climber, atlantis]
