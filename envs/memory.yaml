description: Three questions about earlier coin tosses, which no agent without memory can answer
steps_per_task: 100k
# Guessing earns 0, and a perfect episode 1.
task_defaults: {env: clrl/Recall-v0, low: 0, high: 1}
tasks:
  - {name: first, kwargs: {question: first}}
  - {name: two_back, kwargs: {question: two_back}}
  - {name: repeated, kwargs: {question: repeated}}
