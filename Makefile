PYTHON ?= python$(shell cat .python-version)
TESTS ?= tests/e2e
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo generate lint test e2e bench model

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/cclh diagnose examples/recording examples/out-of-memory
	@echo "To browse these and four more incidents in the console, run: $(BIN)/cclh ui examples"

# docs/generate.py reads the files that charts/generate.py writes.
generate: $(READY)
	$(BIN)/python charts/generate.py
	$(BIN)/python docs/generate.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder tests --ignore tests/e2e

# Needs root and lab/install.sh, or a KUBECONFIG: see docs/how-to/lab.md.
# Warnings are not errors here: some tests end while their fault's process still runs.
e2e: $(READY)
	lab/e2e.sh $(BIN)/pytest --verbose --durations 10 -o filterwarnings=default $(TESTS)

# TOPICS selects benchmarks: see docs/explanation/performance.md.
bench: $(READY)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python -m benchmarks.run $(TOPICS)

# Retrains the shipped weights: see docs/how-to/training.md.
model: DATASETS = build/datasets
model: $(READY)
	rm -rf $(DATASETS)
	$(BIN)/cclh simulate --out $(DATASETS)/services --cases 14000 --seed 0
	for n in 5 6 7 8 9 10 12 14 16 19 22 26 30 36; do graph=$(DATASETS)/graph-$$n; \
		$(BIN)/cclh pubsub generate --out $$graph --nodes $$n --faults 21 --seed $$((100 + n)) && \
		$(BIN)/cclh pubsub sweep --graph $$graph --fault_dir $$graph/faults --snapshots \
			--output_dir $(DATASETS)/pubsub-$$n --stop 600 --fault_begin $$((300 + 5 * n)) \
			--fault_end 500 --max_num_sweep 1 || exit; done
	OMP_NUM_THREADS=1 $(BIN)/cclh train $(DATASETS)/services $(DATASETS)/pubsub-* --scratch \
		--portable --no-cache --epochs 10 --rule-weight 2 \
		--out cclh/model/shipped.safetensors
	$(BIN)/python -m cclh.training.rehearsal_inputs
