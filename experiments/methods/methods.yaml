description: Every method for RL with its defaults on classic-mix, over five seeds
sequence: classic-mix
agent: ppo-classic
evaluation: {every: 0}
seeds: 5
variants:
  fine-tuning: {}
  ewc: {methods: [ewc]}
  si: {methods: [si]}
  mas: {methods: [mas]}
  l2: {methods: [l2]}
  imm: {methods: [imm]}
  imm by the mean: {methods: {imm: {merge: mean}}}
  fromp: {methods: [fromp]}
  lwf: {methods: [lwf]}
  ebll: {methods: [ebll]}
  pseudo_rehearsal: {methods: [pseudo_rehearsal]}
  pseudo_rehearsal on noise: {methods: {pseudo_rehearsal: {generator: noise}}}
  repr: {methods: [repr]}
  repr by Lifelong GAN: {methods: {repr: {generator_distillation: 5}}}
  dmc: {methods: [dmc]}
  rehearsal: {methods: [rehearsal]}
  clear: {methods: [clear]}
  agem: {methods: [agem]}
  gem: {methods: [gem]}
  gdumb: {methods: [gdumb]}
  continual_backprop: {methods: [continual_backprop]}
  redo: {methods: [redo]}
  shrink_perturb: {methods: [shrink_perturb]}
  l2_init: {methods: [l2_init]}
  normalize_project: {methods: [normalize_project]}
  c_chain: {methods: [c_chain]}
  parseval: {methods: [parseval]}
  trac: {agent: {optimizer: trac, boundary: {optimizer: keep}}}
  separate: {methods: [separate]}
  progressive: {methods: [progressive]}
  progress_compress: {methods: [progress_compress]}
  pathnet: {methods: [pathnet]}
  den: {methods: [den]}
  packnet: {methods: [packnet]}
  hat: {methods: [hat]}
  xdg: {methods: [xdg]}
  vcl: {methods: [vcl]}
