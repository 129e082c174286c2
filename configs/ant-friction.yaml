description: PPO with continual backprop and L2 on Ant under ten frictions (Dohare et al. 2024)
preset: ant-friction-mini
sequence: ant-friction
evaluation: {episodes: 10, every: 500k}
