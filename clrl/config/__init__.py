"""From presets, files and overrides to one checked config."""
