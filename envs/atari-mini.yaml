description: Three Atari games that a CPU learns in minutes
steps_per_task: 150k
tasks: [crazy_climber, krull, road_runner]
