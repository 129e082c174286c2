description: Whether target_kl steadies PPO over a hundred tasks (about 10 core-minutes)
preset: lifelong
methods: []
variants:
  fine-tuning: {}
  target_kl: {agent.target_kl: 0.02}
seeds: 5
