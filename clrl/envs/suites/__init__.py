"""What Atari, MuJoCo and the optional suites need beyond gymnasium's interface."""
