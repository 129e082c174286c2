description: PPO with pseudo-rehearsal and continual backprop, which recognises three MinAtar games by itself
preset: minatar-recommended
sequence: minatar-no-labels
# The envs of Space Invaders clear a wave almost in step, and for a moment its empty screen looks like a new game.
task_inference: {method: forget_me_not, expected_steps: 100k, patience: 24}
