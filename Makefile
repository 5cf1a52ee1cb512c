# MXNet needs NumPy below 1.24, and so Python 3.11 or older. Override with: make PYTHON=python3.9
PYTHON ?= $(call find-python,3.11 3.10 3.9 3.8)
VENV ?= .venv
MXNET ?= 1.9.1
EXTRA ?= test

PYENV_ROOT ?= $(HOME)/.pyenv
candidates = $(foreach v,$(1),$(wildcard $(PYENV_ROOT)/versions/$(v).*/bin/python) python$(v))
works = $(shell $(1) -c 'import venv' 2>/dev/null && echo $(1))
find-python = $(or $(firstword $(foreach p,$(call candidates,$(1)),$(call works,$(p)))),\
	$(error Python $(1) is neither on PATH nor in $(PYENV_ROOT). Install one))

BIN := $(VENV)/bin
C_FILES := $(shell find native tests benchmarks -name '*.[ch]' -o -name '*.cc')
PYTEST := $(BIN)/pytest -n auto --dist loadfile -ra
WARNINGS := -fsyntax-only -Wall -Wextra -Wshadow -Werror -D_GNU_SOURCE -Inative

.PHONY: demo test test-core test-versions test-packaging test-horovod lint soak benchmark

demo: $(VENV)/.mxprof
	MXNET_PROFILER_AUTOSTART=1 $(BIN)/python examples/train.py
	$(BIN)/mxprof summary profile.json

test: $(VENV)/.$(EXTRA)
	$(PYTEST)

test-core: $(VENV)/.$(EXTRA)
	$(BIN)/pytest -n auto -ra -m core $(shell grep -l mark.core tests/integration/*.py)

test-versions:
	$(MAKE) test-core EXTRA=test-core VENV=.venv-1.6 MXNET=1.6.0 PYTHON=$(call find-python,3.8)
	$(MAKE) test-core EXTRA=test-core VENV=.venv-1.8 MXNET=1.8.0.post0 PYTHON=$(call find-python,3.8)
	$(MAKE) test-core EXTRA=test-core VENV=.venv-2.0 MXNET=2.0.0b1 PYTHON=$(call find-python,3.9)

test-packaging: $(VENV)/.test
	$(PYTEST) tests/packaging

test-horovod: $(VENV)/.test
	HOROVOD_WITH_MXNET=1 HOROVOD_WITH_MPI=1 HOROVOD_WITHOUT_GLOO=1 HOROVOD_WITHOUT_TENSORFLOW=1 \
		HOROVOD_WITHOUT_PYTORCH=1 $(BIN)/pip install --no-build-isolation horovod==0.28.1
	$(BIN)/pytest tests/horovod

# mypy needs the package under the name by which it is imported.
lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typed && ln -sfn ../../agent build/typed/mxprof
	MYPYPATH=build/typed $(BIN)/mypy -p mxprof
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(CC) -std=gnu11 $(WARNINGS) $(filter native/%.c,$(C_FILES)) \
		-isystem $$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')
	$(CXX) $(WARNINGS) $(filter %.cc,$(C_FILES))

soak: $(VENV)/.mxprof
	$(BIN)/python benchmarks/soak.py

benchmark: $(VENV)/.mxprof
	$(BIN)/python benchmarks/overhead.py

$(VENV)/.mxnet:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet mxnet==$(MXNET) numpy==1.23.5
	touch $@

SOURCES := setup.cfg setup.py native/build.py $(filter native/%,$(C_FILES))

$(VENV)/.mxprof: $(VENV)/.mxnet $(SOURCES)
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -c 'import mxprof._native'
	touch $@

$(VENV)/.test $(VENV)/.test-core: $(VENV)/.%: $(VENV)/.mxnet $(SOURCES)
	$(BIN)/pip install --quiet --editable '.[$*]'
	$(BIN)/python -c 'import mxprof._native'
	touch $@ $(VENV)/.mxprof
