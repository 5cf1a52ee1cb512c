# MXNet needs NumPy below 1.24, and so Python 3.11 or older. For another: make demo PYTHON=python3.9
PYTHON ?= $(call find-python,3.11)
VENV ?= .venv
OTHER_MXNETS := 1.6.0 1.8.0.post0 2.0.0b1

PYENV_ROOT ?= $(HOME)/.pyenv
candidates = $(foreach v,$(1),$(wildcard $(PYENV_ROOT)/versions/$(v).*/bin/python) python$(v))
works = $(shell $(1) -c 'import venv' 2>/dev/null && echo $(1))
find-python = $(or $(firstword $(foreach p,$(call candidates,$(1)),$(call works,$(p)))),\
	$(error Python $(1) is neither on PATH nor in $(PYENV_ROOT). Install one))

BIN := $(VENV)/bin
C_FILES := $(shell find native tests benchmarks -name '*.[ch]' -o -name '*.cc')
INSTALL := pip install --quiet --no-compile
WARNINGS := -fsyntax-only -Wall -Wextra -Wshadow -Werror -D_GNU_SOURCE -Inative

# Bytecode is written on first use. Without it, each import of MXNet takes seconds longer.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-versions test-packaging test-horovod lint environments soak benchmark
.SECONDARY:

demo: $(VENV)/.mxprof
	MXNET_PROFILER_AUTOSTART=1 $(BIN)/python examples/train.py
	$(BIN)/mxprof summary profile.json

test: $(VENV)/.test
	$(BIN)/pytest -n auto --dist loadfile -ra

test-versions: $(OTHER_MXNETS:%=test-mxnet-%)

test-mxnet-%: .venv-%/.wheel
	.venv-$*/bin/pytest -n auto --dist worksteal -ra -m core \
		$(shell grep -l mark.core tests/integration/*.py)

test-packaging: $(VENV)/.test
	$(BIN)/pytest -n auto --dist worksteal -ra tests/packaging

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

environments: $(VENV)/.test $(OTHER_MXNETS:%=.venv-%/.wheel)

$(VENV)/.mxnet:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/$(INSTALL) mxnet==1.9.1 numpy==1.23.5
	touch $@

SOURCES := setup.cfg setup.py native/build.py $(filter native/%,$(C_FILES))

$(VENV)/.mxprof $(VENV)/.test: $(VENV)/.%: $(VENV)/.mxnet $(SOURCES)
	$(BIN)/$(INSTALL) --editable '.$(if $(filter test,$*),[test])'
	$(BIN)/python -c 'import mxprof._native'
	touch $@ $(VENV)/.mxprof

# The other releases of MXNet share one wheel.
build/wheel: $(VENV)/.test $(shell find agent sitecustomize -type f ! -name '*.pyc')
	rm -rf $@ build/lib.*
	$(BIN)/python -m build --quiet --wheel --no-isolation --outdir $@

.venv-%/.mxnet:
	$(call find-python,$(if $(filter 2.%,$*),3.9,3.8)) -m venv .venv-$*
	.venv-$*/bin/$(INSTALL) mxnet==$* numpy==1.23.5
	touch $@

.venv-%/.wheel: .venv-%/.mxnet build/wheel
	.venv-$*/bin/pip uninstall --quiet --quiet --yes mxprof
	.venv-$*/bin/$(INSTALL) "$$(ls build/wheel/*.whl)[test-core]"
	.venv-$*/bin/python -c 'import mxprof._native'
	touch $@
