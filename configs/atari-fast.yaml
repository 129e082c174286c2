description: The two fast Atari agents, from scratch on single games (about 2 core-hours)
sequence: {preset: atari-quick, steps_per_task: 200k}
agent: ppo-atari-fast
evaluation: {episodes: 10, every: 0}
variants:
  ppo-breakout: {sequence.tasks: [breakout]}
  ppo-boxing: {sequence.tasks: [boxing]}
  ppo-qbert: {sequence.tasks: [qbert]}
  ppo-pong: {sequence.tasks: [pong]}
  dqn-breakout: {agent: dqn-atari-fast, sequence.tasks: [breakout]}
  dqn-pong: {agent: dqn-atari-fast, sequence.tasks: [pong]}
seeds: 3
