description: Ant under three hidden frictions, which a CPU learns in minutes
steps_per_task: 200k
hide_identity: true
task_defaults:
  env: Ant-v5
  kwargs: {include_cfrc_ext_in_observation: false, contact_cost_weight: 0}
tasks:
  - {name: friction-0.3, physics: {friction: 0.3}}
  - {name: friction-1.5, physics: {friction: 1.5}}
  - {name: friction-0.05, physics: {friction: 0.05}}
