description: Fifteen methods on classic-mix with one head for all tasks, over five seeds
sequence: classic-mix
agent: {preset: ppo-classic, task_identity: input, identity_scale: 3, boundary: {optimizer: reset}}
evaluation: {every: 0}
seeds: 5
variants:
  fine-tuning: {}
  imm: {methods: [imm]}
  imm by the mean: {methods: {imm: {merge: mean}}}
  fromp: {methods: [fromp]}
  ebll: {methods: [ebll]}
  repr by Lifelong GAN: {methods: {repr: {generator_distillation: 5}}}
  dmc: {methods: [dmc]}
  clear: {methods: [clear]}
  gem: {methods: [gem]}
  normalize_project: {methods: [normalize_project]}
  c_chain: {methods: [c_chain]}
  parseval: {methods: [parseval]}
  trac: {agent: {optimizer: trac, boundary: {optimizer: keep}}}
  progress_compress: {methods: [progress_compress]}
  pathnet: {methods: [pathnet]}
  den: {methods: [den]}
  hat: {methods: [hat]}
