description: Pong in float32 and in bfloat16 (about eight core-minutes on a processor that has bfloat16)
sequence: {preset: atari-quick, tasks: [pong]}
agent: ppo-atari-fast
evaluation: {episodes: 16, every: 0}
variants:
  bfloat16: {agent.precision: bfloat16}
  float32: {agent.precision: float32}
seeds: 3
