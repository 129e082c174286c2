description: Ant under ten hidden frictions (Dohare et al. 2024)
steps_per_task: 2M
hide_identity: true
task_defaults:
  env: Ant-v5
  # The nearest to the paper's Ant-v3: 27 inputs and no contact cost.
  kwargs: {include_cfrc_ext_in_observation: false, contact_cost_weight: 0}
tasks:
  - {name: ant, repeat: 10, physics: {friction: {low: 0.02, high: 2}}}
