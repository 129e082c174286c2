from clrl.methods.generators.mixture import Mixture, MixtureCopy  # noqa: F401
