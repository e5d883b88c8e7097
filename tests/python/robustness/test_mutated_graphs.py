"""A model with wrong attributes, shapes, types or values runs or is refused, and never crashes."""

import pytest

from mutations import runs


@pytest.mark.parametrize("first", range(4000, 8000, 1000))
@pytest.mark.fuzz
def test_mutated_operator_tests(first):
    succeeded = sum(map(runs, range(first, first + 1000)))
    assert 300 < succeeded < 900
