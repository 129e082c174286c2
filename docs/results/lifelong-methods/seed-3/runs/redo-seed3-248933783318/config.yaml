description: One fixed network learns a hundred tasks, with pseudo-rehearsal and continual backprop, in minutes
  on a CPU
imports: []
sequence:
  description: A hundred CartPoles, each seen through its own random linear view, with no identity
  steps_per_task: 20000
  cycles: 1
  shuffle: false
  joint: false
  hide_identity: true
  hide_boundaries: false
  tasks:
  - env: CartPole-v1
    name: view
    steps: null
    kwargs: {}
    wrappers:
    - name: ArrangeObservation
      kwargs:
        scale:
        - 1
        - 1
        - 10
        - 1
    physics:
      friction: null
      gravity: null
      mass: null
    parameters: {}
    observations:
      layout: auto
      divide_by: null
    view:
      kind: linear
      size: 16
      offset: 1.0
    repeat: 100
    eval_only: false
    evaluate_as: null
    max_episode_steps: 200
    reward_scale: 1.0
    clip_rewards: null
    measure: return
    low: 22.0
    high: 200.0
agent:
  optimizer: adam
  optimizer_kwargs: {}
  learning_rate: 0.005
  betas:
  - 0.9
  - 0.999
  adam_eps: 1.0e-05
  weight_decay: 0.0
  max_grad_norm: 0.5
  network: null
  encoder: auto
  net_arch:
  - 128
  - 128
  activation_fn: relu
  layer_norm: false
  init: orthogonal
  share_features_extractor: null
  log_std_init: 0.0
  task_identity: head
  identity_scale: 1.0
  task_gains: false
  normalize_observations: false
  algorithm: ppo
  description: ""
  n_envs: 32
  batch_size: 256
  gamma: 0.98
  learning_rate_end_factor: 0.15
  normalize_rewards: false
  bootstrap_time_limits: true
  boundary:
    optimizer: keep
    learning_rate: restart
    normalizers: per_task
  n_steps: 32
  n_epochs: 4
  gae_lambda: 0.9
  clip_range: 0.2
  ent_coef: 0.0
  vf_coef: 0.5
  target_kl: null
  normalize_advantage: minibatch
  clip_actions: true
methods:
  redo:
    protect: 0.0
    count_rehearsed: false
    tau: 0.1
    every: 1000
    states: 1
task_inference: null
evaluation:
  episodes: 8
  every: 0
  tasks: current
  full_every: 20
  max_episode_steps: 27000
  greedy: false
  epsilon: 0.01
  probe_states: 1000
  probes: []
checkpoint:
  every: 100000
  keep: 3
log_every: null
init_from: null
continue_from: null
earlier_runs: []
shared_visits: 0
seed: 3
threads: 1
env_workers: auto
env_timeout: 300.0
device: auto
