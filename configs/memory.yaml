description: A recurrent PPO with pseudo-rehearsal on three tasks that need memory, in two minutes
sequence: memory
agent: {preset: ppo-classic, recurrent: gru}
methods: [pseudo_rehearsal]
evaluation: {episodes: 50}
