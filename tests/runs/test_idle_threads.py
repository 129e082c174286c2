import os
import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="only there does torch use GNU's OpenMP")
@pytest.mark.parametrize(
    ("chosen", "spins"), [({}, 1000), ({"GOMP_SPINCOUNT": "7"}, 7), ({"OMP_WAIT_POLICY": "PASSIVE"}, 0)]
)
def test_idle_threads_soon_give_up_their_core_unless_the_user_chose_otherwise(chosen, spins):
    inherited = {key: value for key, value in os.environ.items() if "OMP_" not in key}
    ended = subprocess.run(
        [sys.executable, "-c", "from clrl import train"],
        env=inherited | chosen | {"OMP_DISPLAY_ENV": "VERBOSE"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert f"GOMP_SPINCOUNT = '{spins}'" in ended.stderr
