description: Three tasks that need memory, without one, with one, and with pseudo-rehearsal too (about 12 core-minutes)
preset: memory
evaluation: {episodes: 100, every: 0}
variants:
  fine-tuning: {methods: []}
  no memory: {methods: [], agent.recurrent: null}
  pseudo-rehearsal: {}
seeds: 3
