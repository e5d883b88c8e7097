# `make` builds into build/. The other targets first set up what they need: Debian's packages, and
# Python's in .venv. CMAKE_ARGS adds options to every build.
BUILD ?= build
PYTHON ?= python3
JOBS ?= $(shell nproc)

VENV := $(CURDIR)/.venv
PYTEST := $(VENV)/bin/python -m pytest -q
# Whole files go to a worker, since their tests share models.
PARALLEL := -n $(JOBS) --dist loadfile
PYTHON_ARGS := -DSPRAT_PYTHON=ON -DPython_EXECUTABLE=$(VENV)/bin/python
LOWER_ISAS := portable $(if $(filter x86_64,$(shell uname -m)),avx2)
C_FILES = $(shell find include src cli python tests examples bench -name '*.[ch]')
SETUP := PYTHON=$(PYTHON) bash scripts/setup.sh

MAKEFLAGS += --no-print-directory
export CMAKE_ARGS
export PYTHONPATH := $(abspath $(BUILD))/python

# $(call build,FOLDER,OPTIONS,TARGETS)
build = cmake -S . -B $(1) $(2) $(CMAKE_ARGS) && cmake --build $(1) -j $(JOBS) --target $(3)
ctest = ctest -j $(JOBS) --output-on-failure --no-tests=error --test-dir

.PHONY: all install wheel demo bench test test-neon test-sanitized test-packages test-models lint
.PHONY: test-all-models coverage fuzz test-races lint-format lint-python lint-c format clean
.NOTPARALLEL:

all:
	$(call build,$(BUILD),,all)

install: all
	cmake --install $(BUILD) $(if $(PREFIX),--prefix $(PREFIX))

# An sdist and, built from it, one wheel for every Python from 3.11 with its libraries bundled.
wheel:
	$(SETUP) package
	rm -rf dist $(BUILD)/wheel
	$(VENV)/bin/python -m build -o $(BUILD)/wheel -C cmake.define.SPRAT_STATIC_LIBARCHIVE=ON
	PATH=$(VENV)/bin:$$PATH auditwheel repair -w dist $(BUILD)/wheel/*.whl
	$(VENV)/bin/abi3audit --strict dist/*.whl
	cp $(BUILD)/wheel/*.tar.gz dist

demo:
	$(SETUP) demo
	$(call build,$(BUILD),$(PYTHON_ARGS),all)
	$(VENV)/bin/python examples/demo.py

bench:
	$(SETUP) bench
	$(call build,$(BUILD),$(PYTHON_ARGS),all sprat_simulated)
	$(VENV)/bin/python -m bench $(ARGS)

test:
	$(SETUP) test
	$(call build,$(BUILD),$(PYTHON_ARGS) -DSPRAT_TESTS=ON,all c-tests sprat_simulated)
	$(ctest) $(BUILD)
	$(PYTEST) $(PARALLEL)
	set -e; for isa in $(LOWER_ISAS); do SPRAT_ISA=$$isa $(PYTEST) tests/python/onnx_format/test_onnx_suite.py; done
	@if $(SETUP) neon $(BUILD)/arm64; then $(MAKE) test-neon; \
	  else echo "NEON is not tested."; test -z "$$REQUIRE_NEON"; fi

test-neon:
	$(SETUP) neon $(BUILD)/arm64
	$(call build,$(BUILD)/neon,-DCMAKE_TOOLCHAIN_FILE=cmake/aarch64.cmake -DSPRAT_MINIMAL=ON \
	  -DSPRAT_TESTS=ON -DCMAKE_PREFIX_PATH=$(abspath $(BUILD))/arm64/usr,all kernel-tests)
	$(ctest) $(BUILD)/neon -R '^test_kernels_'

# The C tests look for leaks. Python itself leaks, and needs the runtimes loaded ahead of it.
# The two largest models would add minutes, and no operator that other tests lack.
test-sanitized: SANITIZERS := address,undefined
test-sanitized: export ASAN_OPTIONS := allocator_may_return_null=1
test-sanitized: export UBSAN_OPTIONS := print_stacktrace=1
test-sanitized:
	$(SETUP) test
	$(call build,$(BUILD)/sanitized,$(PYTHON_ARGS) -DSPRAT_TESTS=ON -DSPRAT_SANITIZE=$(SANITIZERS) \
	  -DCMAKE_C_COMPILER=gcc,all c-tests)
	$(ctest) $(BUILD)/sanitized
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so.6)" \
	  ASAN_OPTIONS=$$ASAN_OPTIONS:detect_leaks=0 PYTHONPATH=$(abspath $(BUILD))/sanitized/python \
	  $(PYTEST) $(PARALLEL) --capture=sys -k 'not piper and not vgg19'

test-races: export TSAN_OPTIONS := halt_on_error=1
test-races:
	$(SETUP) test
	$(call build,$(BUILD)/races,-DSPRAT_TESTS=ON -DSPRAT_SANITIZE=thread -DCMAKE_C_COMPILER=gcc,\
	  test_threads test_pool)
	$(ctest) $(BUILD)/races -R '^test_(threads|pool)$$'

test-packages: wheel
	$(call build,$(BUILD),,all)
	$(call build,$(BUILD)/minimal,-DSPRAT_MINIMAL=ON -DCMAKE_C_COMPILER=musl-gcc,all)
	$(PYTEST) tests/packages

test-models: MODELS := models and not large
test-all-models: MODELS := models
test-models test-all-models:
	$(SETUP) bench
	$(call build,$(BUILD),$(PYTHON_ARGS),all)
	$(PYTEST) $(PARALLEL) -m '$(MODELS)'

# Only tests that assert results count, so the fuzzers' samples and the damaged inputs are left out.
coverage: COVERAGE := $(abspath $(BUILD))/coverage
coverage: export PYTHONPATH := $(abspath $(BUILD))/coverage/python
coverage:
	$(SETUP) test
	$(call build,$(COVERAGE),$(PYTHON_ARGS) -DSPRAT_TESTS=ON -DSPRAT_COVERAGE=ON \
	  -DCMAKE_C_COMPILER=gcc,all c-tests)
	find $(COVERAGE) -name '*.gcda' -delete
	$(ctest) $(COVERAGE) -E fuzz
	$(PYTEST) $(PARALLEL) -m 'not models and not fuzz' -k 'not piper and not vgg19'
	set -e; for isa in $(LOWER_ISAS); do \
	  SPRAT_ISA=$$isa $(PYTEST) tests/python/onnx_format/test_onnx_suite.py -k 'not vgg19'; done
	$(VENV)/bin/gcovr -j $(JOBS) --filter src/ --merge-mode-functions separate --merge-lines \
	  --gcov-suspicious-hits-threshold 0 \
	  --txt $(COVERAGE)/lines.txt --json-summary $(COVERAGE)/summary.json $(COVERAGE)/CMakeFiles
	$(VENV)/bin/python scripts/coverage_by_folder.py $(COVERAGE)/summary.json 90

# The ordinary build makes the seeds.
FUZZ_SANITIZERS := address,undefined,fuzzer-no-link
fuzzers:
	$(SETUP) test
	$(call build,$(BUILD),$(PYTHON_ARGS),all)
	$(call build,$(BUILD)/fuzz,-DSPRAT_TESTS=ON -DSPRAT_SANITIZE=$(FUZZ_SANITIZERS) \
	  -DCMAKE_C_COMPILER=clang,fuzzer campaign)
	$(VENV)/bin/python tests/fuzz/seeds.py $(BUILD)/fuzz/seeds

SECONDS ?= 60
fuzz: fuzzers
	bash scripts/fuzz.sh $(BUILD)/fuzz $(SECONDS) $(TARGETS)

COUNT ?= 100000
campaign: fuzzers
	$(BUILD)/fuzz/tests/fuzz/campaign $(BUILD)/fuzz/seeds $(COUNT) $(BUILD)/fuzz/last-input $(TARGETS)

lint: lint-format lint-python lint-c

lint-format:
	$(SETUP) lint
	@clang-format --dry-run --Werror $(C_FILES)
	$(VENV)/bin/ruff format --check

lint-python:
	$(SETUP) lint
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy

lint-c:
	$(SETUP) lint
	cmake -S . -B $(BUILD)/lint $(PYTHON_ARGS) -DSPRAT_TESTS=ON -DCMAKE_C_COMPILER=clang
	cmake --build $(BUILD)/lint --target source-digest
	@echo $(filter %.c,$(C_FILES)) | xargs -n 8 -P $(JOBS) clang-tidy --quiet -p $(BUILD)/lint

format:
	$(SETUP) lint
	@clang-format -i $(C_FILES)
	$(VENV)/bin/ruff check --select I --fix
	$(VENV)/bin/ruff format

clean:
	rm -rf $(BUILD) dist
