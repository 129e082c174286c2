description: The two fast Atari agents, from scratch on single games (about a core-hour)
sequence: {preset: atari-quick, steps_per_task: 200k}
agent: {preset: ppo-atari-fast, boundary: {optimizer: reset}}
evaluation: {episodes: 10, every: 0}
variants:
  ppo-breakout: {sequence.tasks: [breakout]}
  ppo-boxing: {sequence.tasks: [boxing]}
  ppo-qbert: {sequence.tasks: [qbert]}
  dqn-breakout:
    agent: &dqn {preset: dqn-atari-fast, boundary: {optimizer: reset}}
    sequence: {tasks: [breakout], steps_per_task: 80k}
  dqn-qbert: {agent: *dqn, sequence.tasks: [qbert], sequence.steps_per_task: 80k}
seeds: 3
