description: Three MinAtar games, twice round, with nothing told (needs the minatar extra)
preset: minatar
steps_per_task: 100k
cycles: 2
hide_identity: true
hide_boundaries: true
