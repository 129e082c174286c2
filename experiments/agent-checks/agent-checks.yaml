description: SAC on Pendulum and PQN on CartPole, from scratch (a few minutes)
evaluation: {episodes: 20, every: 0}
variants:
  sac: {agent: sac-classic, sequence: {tasks: [Pendulum-v1], steps_per_task: 7k}}
  pqn: {agent: pqn-classic, sequence: {tasks: [CartPole-v1], steps_per_task: 200k}}
seeds: 5
