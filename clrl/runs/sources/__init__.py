"""The code, files and data of the user's that a run depends on. Two runs are alike only if these are too."""
