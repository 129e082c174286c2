description: PPO with pseudo-rehearsal and continual backprop, which recognises three MinAtar games by itself
preset: minatar-recommended
sequence: minatar-no-labels
task_inference: {method: forget_me_not, expected_steps: 100k}
