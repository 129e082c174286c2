description: The two fast Atari agents, from scratch on single games (about a core-hour)
sequence: {preset: atari-quick, steps_per_task: 200k}
agent: ppo-atari-fast
evaluation: {episodes: 10, every: 0}
variants:
  ppo-breakout: {sequence.tasks: [breakout]}
  ppo-boxing: {sequence.tasks: [boxing]}
  ppo-qbert: {sequence.tasks: [qbert]}
  dqn-breakout: {agent: dqn-atari-fast, sequence.tasks: [breakout], sequence.steps_per_task: 80k}
  dqn-qbert: {agent: dqn-atari-fast, sequence.tasks: [qbert], sequence.steps_per_task: 80k}
seeds: 3
