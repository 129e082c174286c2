description: Six Atari games in small frames, chosen because a CPU can pass a human's score on most
preset: atari-quick
steps_per_task: 600k
tasks: [road_runner, boxing, jamesbond, krull, assault, crazy_climber]
