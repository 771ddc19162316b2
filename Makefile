# Each target sets up all that it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --dist worksteal
SOURCES := CMakeLists.txt pyproject.toml $(shell find cmake src ops codegen_templates python tests/core -type f \
             ! -name '*.pyc' ! -name '*.so')
CXX_FILES := $(shell find .ci src ops codegen_templates python tests -name '*.h' -o -name '*.cpp')

.PHONY: demo test sanitize lint format clean

demo: .venv/installed
	$(BIN)/python examples/digits.py

# The tests' time goes mostly on compiling CPU kernels. With QUICK=1 they try a quarter of their
# random cases, and only these compile theirs as users do: they test the vectorised code and its
# accuracy, or run for long.
OPTIMISED := $(patsubst %,tests/%.py,compiler/test_cpu compiler/test_reference compiler/test_tilings \
               examples/test_demo ops/test_reduce runtime/test_growth runtime/test_process) \
             tests/ops/test_elementwise.py::Elementwise::test_real_functions_over_their_whole_range

test: .venv/installed
ifdef QUICK
	VARJIT_TEST_EFFORT=0.25 $(PYTEST) $(OPTIMISED)
	VARJIT_TEST_EFFORT=0.25 VARJIT_CXX="$(CURDIR)/tests/support/quick_cxx" $(PYTEST) \
	  $(addprefix --deselect=,$(OPTIMISED))
else
	$(PYTEST)
endif

# The core's tests under AddressSanitizer with UBSan, and under ThreadSanitizer, whose runtime
# needs a fixed address space.
sanitize: sanitize-address,undefined sanitize-thread

sanitize-%: .venv/created
	PATH="$(CURDIR)/$(BIN):$$PATH" cmake --log-level=WARNING -G Ninja -B build/$* \
	  -DPython_EXECUTABLE=$(CURDIR)/$(BIN)/python -DVARJIT_TESTS=ON -DCMAKE_UNITY_BUILD=ON \
	  -DCMAKE_CXX_FLAGS="-g1 -fsanitize=$* -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS"
	$(BIN)/cmake --build build/$* --target core_test -- --quiet
	setarch -R build/$*/core_test --gtest_brief=1

lint: .venv/installed
	clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/python .ci/tidy.py build/cmake

format: .venv/installed
	clang-format -i $(CXX_FILES)
	$(BIN)/ruff format .

clean:
	rm -rf .venv build

.venv/created:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q scikit-build-core pybind11 cmeel-fmt apache-tvm-ffi cmake ninja
	touch $@

# Without isolation, so that a rebuild compiles only what changed.
.venv/installed: .venv/created $(SOURCES)
	@echo "Building varjit. The first time takes a few minutes."
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pip install -q --no-build-isolation \
	  -C build-dir=build/cmake -C cmake.define.VARJIT_TESTS=ON '.[test,lint]'
	touch $@
