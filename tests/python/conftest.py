import pytest

from outside import CASES, UNSET

pytest.register_assert_rewrite("helpers")


@pytest.fixture(scope="session")
def cases():
    """The folder of outside test data."""
    if CASES is None:
        pytest.skip(UNSET)
    return CASES
