description: SAC with no method on ten Meta-World tasks (Wołczyk et al. 2021)
sequence: continual-world
agent: sac-continual-world
evaluation: {episodes: 10, every: 20k}
