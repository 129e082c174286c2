description: PPO with pseudo-rehearsal and continual backprop on six Atari games, against a human's scores
sequence: atari-human
agent: ppo-atari-fast
methods: [pseudo_rehearsal, continual_backprop]
evaluation: {episodes: 30, every: 0, tasks: current}
