"""Work that the releases stored. If a test of it fails, migrate the format; never write it anew.

Each release has `runs` that were interrupted, the `final-weights` that it reached from there, and a half-finished
`study` with its `study.yaml`. 0.1 also has interrupted runs of two `presets`. 0.2 also has `finished` runs and the
study's `archive`.
"""

import atexit
import shutil
import tarfile
import tempfile
from functools import cache
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASES = ("0.1", "0.2")


@cache
def released(version):
    """The folder of a release's work. Every test shares it, so copy what you will change."""
    folder = Path(tempfile.mkdtemp(prefix="clrl-release-"))
    atexit.register(shutil.rmtree, folder)
    with tarfile.open(FIXTURES / f"release-{version}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def copied(version, name, project):
    """A copy of the folder `name` in `project`, beside the module that its runs may name."""
    project.mkdir(exist_ok=True)
    for module in released(version).glob("*.py"):
        shutil.copy(module, project)
    return shutil.copytree(released(version) / name, project / name)


def names_in(version, folder):
    return sorted(path.name for path in (released(version) / folder).iterdir())
