description: DQN on two Atari games, with EWC and pseudo-rehearsal at their defaults (about a core-hour)
# Breakout comes first because Road Runner pays much of its early return to an agent that only runs left.
sequence: {preset: atari-quick, tasks: [breakout, road_runner], steps_per_task: 120k}
agent: dqn-atari-fast
evaluation: {episodes: 30, every: 0, tasks: current}
shared_visits: 1
variants:
  fine-tuning: {}
  ewc: {methods: [ewc]}
  pseudo-rehearsal: {methods: [pseudo_rehearsal]}
seeds: 3
