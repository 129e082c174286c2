from types import SimpleNamespace

import pytest

from clrl.cli.retention import _retention
from clrl.cli.terminal import short_number


@pytest.mark.parametrize(
    ("value", "text"),
    [(None, "-"), (-0.004, "0.00"), (-0.006, "-0.01"), (99.994, "99.99"), (-1234.56, "-1,235")],
)
def test_a_number_is_short_and_a_zero_has_no_sign(value, text):
    assert short_number(value) == text


@pytest.mark.parametrize(("kept", "text"), [(-0.004, "0%"), (-0.006, "-1%")])
def test_a_retention_of_zero_has_no_sign(kept, text):
    results = SimpleNamespace(last_rows={0: 1}, retention=[kept])
    assert _retention(results, SimpleNamespace(tasks=[0])) == text
