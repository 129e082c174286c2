description: Three modes of Freeway, with a fourth that is only evaluated
steps_per_task: 1M
# No human scores exist for the modes, so all are measured on the default mode's scale.
task_defaults: {low: 0, high: 29.6}
tasks:
  - {env: freeway, name: mode-0, kwargs: {mode: 0}}
  - {env: freeway, name: mode-1, kwargs: {mode: 1}}
  - {env: freeway, name: mode-2, kwargs: {mode: 2}}
  - {env: freeway, name: mode-4, kwargs: {mode: 4}, eval_only: true}
