description: PPO with pseudo-rehearsal on classic-mix, in under a minute
sequence: classic-mix
agent: ppo-classic
methods: [pseudo_rehearsal]
