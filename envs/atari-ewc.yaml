description: Ten Atari games in a random order with repeats (Kirkpatrick et al. 2017)
# The paper draws ten of nineteen games. These ten are fixed so that seeds can be pooled; the other nine are
# defender, demon_attack, enduro, fishing_derby, gopher, kung_fu_master, riverraid, road_runner and jamesbond.
# The length of a visit (20M frames) and the number of cycles are clrl's choice.
steps_per_task: 5M
cycles: 3
shuffle: true
tasks: [asterix, boxing, breakout, crazy_climber, freeway, kangaroo, krull, pong, space_invaders, star_gunner]
