description: Acrobot, CartPole and a conflicting InvertedPendulum; shows forgetting in seconds
steps_per_task: 50k
task_defaults: {max_episode_steps: 500, reward_scale: 0.1}
tasks:
  - env: Acrobot-v1
    name: acrobot
    low: -500
    high: -85
    wrappers:
      - {name: SelectActions, kwargs: {actions: [0, 2]}}
      - {name: ArrangeObservation, kwargs: {scale: [1, 1, 1, 1, 0.25, 0.125]}}
  - env: CartPole-v1
    name: cartpole
    low: 22
    high: 500
    wrappers:
      - {name: ArrangeObservation, kwargs: {scale: [1, 1, 10, 1]}}
  - env: InvertedPendulum-v5
    name: pendulum
    low: 6
    high: 500
    wrappers:
      - {name: SelectActions, kwargs: {actions: [[-1], [1]]}}
      # Rearranged on purpose, so that CartPole's policy is wrong here.
      - {name: ArrangeObservation, kwargs: {order: [1, 0, 3, 2], scale: [-10, 1, -1, 1]}}
