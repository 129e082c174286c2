description: PPO with EWC, pseudo-rehearsal and continual backprop on three Atari games, in minutes on a CPU
sequence: atari-quick
agent: ppo-atari-fast
methods: [ewc, pseudo_rehearsal, continual_backprop]
evaluation: {episodes: 12, every: 0}
