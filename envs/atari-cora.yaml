description: Six Atari games over five cycles (Powers et al. 2022)
steps_per_task: 50M
cycles: 5
hide_identity: true
task_defaults:
  max_episode_steps: 10k
  kwargs: {repeat_action_probability: 0, terminal_on_life_loss: true, fire_reset: true}
tasks: [space_invaders, krull, beam_rider, hero, star_gunner, ms_pacman]
