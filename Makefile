PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

# The tests start many processes, and each would compile JAX and TensorFlow from source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo reference test test-unit test-source test-wheel test-targets test-pods test-notebook

demo: $(VENV)/installed
	$(BIN)/stenet demo --output runs/demo.png

reference: $(VENV)/installed
	$(BIN)/python -m docs.generate_reference

test-unit: $(VENV)/installed-references
	$(BIN)/pytest -q -n 2 --dist loadfile tests/unit

# The wheel is tested while PyTorch installs and mypy runs, which leave a core idle.
test: $(VENV)/installed
	$(MAKE) -j 2 test-source test-wheel

test-source: $(VENV)/installed-references
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

# The README's commands on the wheel, with the newest packages that it allows. RESOLUTION=lowest-direct takes the oldest.
RESOLUTION ?= highest
test-wheel: $(VENV)/installed
	$(BIN)/python -m tests.wheel $(RESOLUTION)

# Executes the notebook, and writes it with its outputs to runs/.
test-notebook: $(VENV)/installed
	mkdir -p runs
	PATH=$(abspath $(BIN)):$$PATH $(BIN)/jupyter execute docs/tour.ipynb --output $(abspath runs/tour.ipynb)

# Compiles every recipe's step and every preset's predictor for an H100, with no GPU. Linux only; it installs 4 GB.
test-targets: .venv-cuda/installed
	.venv-cuda/bin/pytest -q -n 2 --maxschedchunk 1 -rP tests/system/targets.py

# Slurm and Cloud Storage, for real. It needs root, and Debian's slurm-wlm, munge and iproute2. The storage clients look
# for metadata servers, so all of it runs in a network namespace that has only loopback. Without a second address
# there, glibc takes IPv4 to be absent.
test-pods: $(VENV)/installed
	$(BIN)/uv pip install --quiet --python $(BIN)/python gcp-storage-emulator
	unshare --net sh -c 'ip link set lo up && ip address add 127.0.0.2/8 dev lo && $(BIN)/pytest -q tests/system/pods.py'

.venv-cuda/installed: $(VENV)/installed
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-cuda
	$(BIN)/uv pip install --quiet --python .venv-cuda/bin/python --constraint requirements.txt --editable ".[cuda]" pytest-xdist
	touch $@

$(VENV)/installed: requirements.txt pyproject.toml .python-version
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --requirement requirements.txt --editable .
	touch $@

# The tests' references stay out of requirements.txt. PyTorch's build depends on the machine, and PySODMetrics asks
# for older NumPy, OpenCV and scikit-image than it needs.
$(VENV)/installed-references: $(VENV)/installed
	$(BIN)/uv pip install --quiet --python $(BIN)/python torch==2.16.0
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps pysodmetrics==1.6.2
	touch $@
