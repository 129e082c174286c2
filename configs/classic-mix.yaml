description: PPO with no method on classic-mix, to see it forget
sequence: classic-mix
agent: ppo-classic
