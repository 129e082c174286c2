description: Six Atari games over five cycles (Powers et al. 2022)
steps_per_task: 50M
cycles: 5
task_defaults: {max_episode_steps: 10k}
tasks: [space_invaders, krull, beam_rider, hero, star_gunner, ms_pacman]
