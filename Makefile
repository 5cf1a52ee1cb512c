# Each target sets up what it needs. CONTRIBUTING.md says what they are for.

# MXNet needs NumPy below 1.24, and so Python 3.11 or older. To choose: make demo PYTHON=python3.9
PYTHON ?= $$(tools/find-python 3.11 3.10 3.9 3.8)
VENV ?= .venv
OTHER_MXNETS := 1.6.0 1.8.0.post0 2.0.0b1
# This one is on Python 3.7, as in AWS's container. There mxprof captures, but does not read.
ON_3_7 := 1.8.0.post0
GPU_MXNETS := cu112-1.9.1 cu112-2.0.0b1
# One more than the cores, since some tests only wait.
WORKERS ?= $(shell cores=$$(nproc); echo $$((cores < 8 ? cores + 1 : 8)))

BIN := $(VENV)/bin
EXTENSION := agent/_native.abi3.so
C_FILES := $(shell find native tests benchmarks -name '*.[ch]' -o -name '*.cc')
PACKAGE_FILES := $(shell find agent sitecustomize native -type f ! -name '*.pyc' ! -name '*.so')
CORE_TESTS := -m core $(shell grep -l mark.core tests/integration/*.py)
INSTALL := pip install --quiet --no-compile
PYTEST := pytest -n $(WORKERS) --dist loadgroup -ra
WARNINGS := -fsyntax-only -Wall -Wextra -Wshadow -Werror -D_GNU_SOURCE -Inative

# Bytecode is written on first use. Without it, each import of MXNet takes seconds longer.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-fast test-versions test-mkl test-gpu test-packaging test-horovod lint \
	test-gpu-core test-aarch64 check-gpu environments soak benchmark
.SECONDARY:

demo: $(EXTENSION)
	MXNET_PROFILER_AUTOSTART=1 $(BIN)/python examples/train.py
	$(BIN)/mxprof summary profile.json

test: $(VENV)/.browser $(EXTENSION)
	$(BIN)/$(PYTEST)

test-fast: $(VENV)/.test $(EXTENSION)
	$(BIN)/$(PYTEST) -m fast

test-versions: $(OTHER_MXNETS:%=test-mxnet-%) test-mkl

test-mxnet-%: .venv-mxnet-%/.wheel
	.venv-mxnet-$*/bin/$(PYTEST) $(CORE_TESTS)

test-mxnet-$(ON_3_7): .venv-mxnet-$(ON_3_7)/.wheel
	PROGRAM_PYTHON=$(<D)/bin/python $(BIN)/$(PYTEST) $(CORE_TESTS)

# Under qemu, against the same program on this machine.
test-aarch64: .venv-aarch64/.wheel $(VENV)/.test $(EXTENSION)
	PROGRAM_PYTHON=$(<D)/bin/python $(BIN)/pytest -ra tests/aarch64

# The one build that has oneDNN in a library of its own.
test-mkl: .venv-mxnet-mkl-1.6.0/.wheel
	$(<D)/bin/pytest tests/integration/test_onednn.py

# MXNet's CUDA builds, on a simulated device.
test-gpu: $(GPU_MXNETS:%=test-gpu-%)

test-gpu-core: GPU_TESTS := -m core
test-gpu-core: test-gpu

test-gpu-%: .venv-mxnet-%/.wheel
	.venv-mxnet-$*/bin/$(PYTEST) tests/gpu/with_mxnet $(GPU_TESTS)

# The timing code on a real GPU. It needs only a C compiler and NVIDIA's driver.
check-gpu: build/check-gpu
	$<

build/check-gpu: tests/gpu/hardware_check.c $(filter native/% tests/gpu/timing_rig.%,$(C_FILES))
	mkdir -p $(@D)
	$(CC) -O2 -D_GNU_SOURCE -Inative -o $@ $< tests/gpu/timing_rig.c native/base/*.c \
		native/device/*.c native/record/rings.c native/messages.c -ldl -pthread

test-packaging: $(VENV)/.test $(EXTENSION)
	$(BIN)/pytest -n auto --dist worksteal -ra tests/packaging

test-horovod: $(VENV)/.test $(EXTENSION)
	tools/install-packages cmake openmpi-bin libopenmpi-dev
	HOROVOD_WITH_MXNET=1 HOROVOD_WITH_MPI=1 HOROVOD_WITHOUT_GLOO=1 HOROVOD_WITHOUT_TENSORFLOW=1 \
		HOROVOD_WITHOUT_PYTORCH=1 $(BIN)/pip install --no-build-isolation horovod==0.28.1
	$(BIN)/pytest tests/horovod

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy agent
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(CC) -std=gnu11 $(WARNINGS) $(filter native/%.c,$(C_FILES)) \
		-isystem $$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')
	$(CXX) $(WARNINGS) $(filter %.cc,$(C_FILES))

soak: $(EXTENSION)
	$(BIN)/python benchmarks/soak.py

benchmark: $(EXTENSION)
	$(BIN)/python benchmarks/overhead.py

environments: $(VENV)/.browser \
	$(foreach v,$(OTHER_MXNETS) mkl-1.6.0 $(GPU_MXNETS),.venv-mxnet-$(v)/.wheel)

build/system-packages:
	tools/install-packages build-essential python3-dev python3-venv libgomp1 libquadmath0 git
	mkdir -p $(@D) && touch $@

$(VENV)/.mxnet: | build/system-packages
	python=$(PYTHON) && $$python -m venv $(VENV)
	$(BIN)/$(INSTALL) mxnet==1.9.1 numpy==1.23.5
	touch $@

$(VENV)/.mxprof: $(VENV)/.mxnet setup.cfg setup.py
	$(BIN)/$(INSTALL) --editable .
	touch $@

# Only files of viztracer's are used, so a wheel for a newer Python serves an older one too.
$(VENV)/.test: $(VENV)/.mxnet setup.cfg setup.py
	$(BIN)/$(INSTALL) --editable '.[test]'
	$(BIN)/python -c 'import importlib.metadata as m; m.version("viztracer")' 2>/dev/null || \
		$(BIN)/$(INSTALL) viztracer==1.1.1 --no-deps --python-version 3.11 --only-binary :all: \
			--target $$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')
	touch $(VENV)/.mxprof $@

# pip builds it too, but goes on in silence if that fails. This shows the compiler's messages.
$(EXTENSION): native/build.py $(filter native/%,$(C_FILES)) \
		| $(VENV)/.$(if $(filter test%,$(MAKECMDGOALS)),test,mxprof)
	test -f $@ -a -z "$$(find $^ -newer $@ 2>/dev/null)" || $(BIN)/python native/build.py

# Debian has Chromium. Ubuntu has only a snap, so there Playwright fetches its own.
$(VENV)/.browser: $(VENV)/.test
	$(BIN)/python tests/browser.py || { grep -q '^ID=debian' /etc/os-release \
		&& tools/install-packages chromium \
		|| $(BIN)/playwright install --with-deps --no-shell chromium; }
	$(BIN)/python tests/browser.py
	touch $@

# The other releases of MXNet share one wheel.
build/wheel: $(VENV)/.test $(PACKAGE_FILES)
	rm -rf $@ build/lib.*
	$(BIN)/python -m build --quiet --wheel --no-isolation --outdir $@

.venv-mxnet-%/.mxnet: ITS_PYTHON = $(if $(filter 2.% cu112-2.%,$*),3.9,3.8)
.venv-mxnet-$(ON_3_7)/.mxnet: ITS_PYTHON = 3.7
.venv-mxnet-%/.mxnet: | build/system-packages
	python=$$(tools/find-python $(ITS_PYTHON)) && $$python -m venv --clear $(@D)
	$(@D)/bin/$(INSTALL) $(subst ==cu112-,-cu112==,$(subst ==mkl-,-mkl==,mxnet==$*)) 'numpy<=1.23.5'
	touch $@

.venv-mxnet-%/.wheel: .venv-mxnet-%/.mxnet build/wheel
	$(@D)/bin/pip uninstall --quiet --quiet --yes mxprof
	$(@D)/bin/$(INSTALL) "$$(ls build/wheel/*.whl)[test-core]"
	$(@D)/bin/python -c 'import mxprof._native'
	touch $@

.venv-aarch64/.mxnet: | build/system-packages
	tools/install-packages qemu-user-static g++-aarch64-linux-gnu
	tools/make-aarch64-python $(@D)
	touch $@

# That Python builds it, and calls its compiler by the name that the cross compiler has here.
.venv-aarch64/.wheel: .venv-aarch64/.mxnet setup.cfg setup.py $(PACKAGE_FILES)
	rm -rf $(@D)/dist $(@D)/lib/*/site-packages/mxprof* build/*.linux-aarch64*
	CPPFLAGS='-idirafter $(abspath $(@D))/root/usr/include -g0 -Wextra' \
		$(@D)/bin/python -c 'import setuptools.build_meta as b; b.build_wheel("$(@D)/dist")' >/dev/null
	python3 -m zipfile --extract $(@D)/dist/*-cp37-abi3-linux_aarch64.whl $(@D)/lib/*/site-packages
	$(@D)/bin/python -c 'import mxprof._native'
	touch $@
