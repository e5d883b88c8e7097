"""The source keeps the shape that docs/architecture.md describes."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
SOURCE = ROOT / "src"

# A folder may include only its own headers, and those of the folders listed for it.
LOWER = {"base", "tensor", "kernels", "graph"}
MAY_USE = {
    "base": set(),
    "tensor": {"base"},
    "kernels": {"base"},
    "graph": {"base", "tensor", "kernels"},
    "ops": LOWER,
    "runtime": LOWER,
    "formats": LOWER | {"ops"},
    "passes": LOWER | {"ops"},
    "cpu": LOWER | {"ops"},
    "model": LOWER | {"ops", "runtime", "formats", "passes", "cpu"},
    "rank": LOWER | {"ops", "formats", "passes", "model"},
    "api": LOWER | {"ops", "model", "rank"},
}
TUNED_KERNELS = ("kernels/matrix/", "kernels/conv/", "kernels/attention/", "kernels/similarity/")
STANDARD_C = """assert ctype errno float inttypes limits math stdarg stdatomic stdbool stddef stdint
    stdio stdlib string"""
COMPILERS = "arm_neon cpuid immintrin xmmintrin"
LIBRARIES = "archive archive_entry jansson pcre2 utf8proc zlib"


def includes(folder, bracket='"'):
    files = sorted(folder.rglob("*.[ch]"))
    assert files
    for file in files:
        for header in re.findall(rf"^#include {bracket}(.*).$", file.read_text(), re.MULTILINE):
            yield str(file.relative_to(ROOT)), header


def test_every_folder_has_its_rule():
    assert {folder.name for folder in SOURCE.iterdir()} == set(MAY_USE)


@pytest.mark.parametrize("folder", MAY_USE)
def test_folders_depend_one_way(folder):
    allowed = MAY_USE[folder] | {folder, "sprat.h"}
    assert [use for use in includes(SOURCE / folder) if use[1].split("/")[0] not in allowed] == []


def test_operators_include_no_tuned_kernel():
    assert [use for use in includes(SOURCE / "ops") if use[1].startswith(TUNED_KERNELS)] == []


def test_only_models_see_inside_models():
    outside = [use for use in includes(SOURCE) if not use[0].startswith("src/model/")]
    assert [use for use in outside if use[1].endswith("_internal.h")] == []


def test_system_headers_stay_in_one_folder():
    portable = {f"{name}.h" for name in f"{STANDARD_C} {COMPILERS} {LIBRARIES}".split()}
    others = [use for use in includes(SOURCE, "<") if use[1] not in portable]
    assert others
    assert [use for use in others if not use[0].startswith("src/base/os/")] == []


@pytest.mark.parametrize("client", ["cli", "python/core"])
def test_clients_use_only_the_public_header(client):
    assert [use for use in includes(ROOT / client) if (SOURCE / use[1]).exists()] == []


def test_no_folder_has_over_45_files():
    folders = [f for top in ("src", "cli", "tests", "bench") for f in (ROOT / top).glob("**/")]
    sizes = {f: sum(file.suffix in (".c", ".h", ".py") for file in f.iterdir()) for f in folders}
    assert {str(f.relative_to(ROOT)): size for f, size in sizes.items() if size > 45} == {}
