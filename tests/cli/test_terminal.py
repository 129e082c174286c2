import pytest

from clrl.cli.terminal import short_number


@pytest.mark.parametrize(
    ("value", "text"),
    [(None, "-"), (-0.004, "0.00"), (-0.006, "-0.01"), (99.994, "99.99"), (-1234.56, "-1,235")],
)
def test_a_number_is_short_and_a_zero_has_no_sign(value, text):
    assert short_number(value) == text
