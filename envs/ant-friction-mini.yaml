description: Ant under four hidden frictions, in minutes on a CPU
steps_per_task: 100k
hide_identity: true
tasks:
  - env: Ant-v5
    name: ant
    # The nearest to the paper's Ant-v3: 27 inputs and no contact cost.
    kwargs: {include_cfrc_ext_in_observation: false, contact_cost_weight: 0}
    physics:
      friction: {low: 0.02, high: 2}
    repeat: 4
