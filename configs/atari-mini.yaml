description: PPO with EWC, pseudo-rehearsal and continual backprop on three Atari games, sized for a CPU
sequence: atari-mini
agent: ppo-atari-small
methods:
  ewc: {}
  pseudo_rehearsal: {}
  continual_backprop: {}
