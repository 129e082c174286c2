description: The ten Meta-World tasks of Wołczyk et al. 2021 (needs the continual-world extra)
steps_per_task: 1M
task_defaults: {measure: success, max_episode_steps: 200}
tasks:
  - {env: Meta-World/hammer-v3, name: hammer}
  - {env: Meta-World/push-wall-v3, name: push-wall}
  - {env: Meta-World/faucet-close-v3, name: faucet-close}
  - {env: Meta-World/push-back-v3, name: push-back}
  - {env: Meta-World/stick-pull-v3, name: stick-pull}
  - {env: Meta-World/handle-press-side-v3, name: handle-press-side}
  - {env: Meta-World/push-v3, name: push}
  - {env: Meta-World/shelf-place-v3, name: shelf-place}
  - {env: Meta-World/window-close-v3, name: window-close}
  - {env: Meta-World/peg-unplug-side-v3, name: peg-unplug-side}
