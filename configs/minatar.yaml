description: PPO with no method on three MinAtar games
sequence: minatar
agent: ppo-minatar
