description: A recurrent PPO with pseudo-rehearsal on three tasks that need memory, in a few minutes
sequence: memory
agent: {preset: ppo-classic, recurrent: gru}
methods: [pseudo_rehearsal]
evaluation: {episodes: 50}
