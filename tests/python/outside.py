"""Outside test data, in the folder that SPRAT_CASES names. See CONTRIBUTING.md."""

import os
from pathlib import Path

import pytest

CASES = Path(os.environ["SPRAT_CASES"]) if os.environ.get("SPRAT_CASES") else None
UNSET = "SPRAT_CASES is not set"
needs_cases = pytest.mark.skipif(CASES is None, reason=UNSET)


def case_folders(*prefixes):
    """The folders that outside_cases.txt lists, as parameters.

    They come from a list, so that a test whose data is missing is skipped or fails, and never
    vanishes.
    """
    listed = Path(__file__).with_name("outside_cases.txt").read_text().split()
    names = [name for name in listed if name.startswith(prefixes)]
    assert names
    return [pytest.param(CASES and CASES / name, id=name, marks=needs_cases) for name in names]
