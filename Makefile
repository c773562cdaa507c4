PYTHON ?= python3
BIN := .venv/bin
# A command that anything which starts Ray is run through, such as a network sandbox.
SANDBOX ?=
TORCHREC ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo gpu || echo cpu)

.PHONY: install s3-server demo test gpu-report lint format

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt torch==2.13.0
	$(BIN)/pip install -q -c constraints.txt -e '.[dev,$(TORCHREC)]'
	$(BIN)/pip install -q -c constraints.txt --no-deps torchrec
	@# A tiny run has Numba compile its loops now, and not during the first real one.
	folder=$$(mktemp -d) && $(BIN)/python -c "import distrec; distrec.train(distrec.generate('$$folder', 500), 'train.epochs=1', quiet=True)"; rm -r $$folder
	touch $@

# The S3 tests need SeaweedFS, and are skipped without it.
s3-server: install
	test -x .venv/seaweedfs/bin/weed || micromamba create -q -y -p $(CURDIR)/.venv/seaweedfs -c conda-forge seaweedfs

demo: install
	$(BIN)/distrec generate demo --rows 100000
	$(SANDBOX) $(BIN)/distrec train demo/config.yaml cluster.workers=2 train.epochs=4 --overwrite

# The tests that start Ray spend much of their time waiting, so the others run beside them.
test: install
	OMP_NUM_THREADS=1 RAY_worker_niceness=0 $(SANDBOX) $(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder

gpu-report: install
	$(BIN)/python benchmarks/gpu_report.py gpu-report.md

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
