description: Three MinAtar games (needs the minatar extra)
steps_per_task: 500k
# MinAtar has no time limit of its own. Freeway's games last 2,501 steps.
task_defaults: {max_episode_steps: 5k}
tasks:
  - {env: MinAtar/Breakout-v0, name: breakout}
  - {env: MinAtar/SpaceInvaders-v0, name: space_invaders}
  - {env: MinAtar/Freeway-v0, name: freeway}
