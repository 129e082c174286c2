description: Every method with its defaults on classic-mix, over five seeds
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
  lwf: {methods: [lwf]}
  pseudo_rehearsal: {methods: [pseudo_rehearsal]}
  pseudo_rehearsal on noise: {methods: {pseudo_rehearsal: {generator: noise}}}
  repr: {methods: [repr]}
  rehearsal: {methods: [rehearsal]}
  clear: {methods: [clear]}
  agem: {methods: [agem]}
  gdumb: {methods: [gdumb]}
  continual_backprop: {methods: [continual_backprop]}
  redo: {methods: [redo]}
  shrink_perturb: {methods: [shrink_perturb]}
  l2_init: {methods: [l2_init]}
  separate: {methods: [separate]}
  progressive: {methods: [progressive]}
  packnet: {methods: [packnet]}
  hat: {methods: [hat]}
  xdg: {methods: [xdg]}
  vcl: {methods: [vcl]}
