PYTHON ?= python3
CONDA ?= micromamba
BIN := .venv/bin
BENCH := .cache/bench

PEER_dbos := dbos==3.9.0
PEER_langgraph := langgraph==1.3.6 langgraph-checkpoint-sqlite==3.1.2
PEER_strands := strands-agents==1.70.0

# Tests start the command hundreds of times, and each start would compile it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test test-quick lint demo test-agents test-model test-forges test-pool bench screenshots

test: lint
	$(BIN)/pytest -q -n 3 --dist worksteal

test-quick: .venv/ready
	$(BIN)/pytest -q -n 2 --quick

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv-demo/ready
	PATH="$(CURDIR)/.venv-demo/bin:$$PATH" sh examples/demo.sh

test-agents: .venv/ready
	sh tests/real_agents/run.sh

test-model: .venv/ready
	sh tests/real_model/set_up.sh
	$(BIN)/pytest -v -s -m real_model tests/real_model

test-forges: .venv/ready .cache/forges/ready
	TEST_FORGES_BIN=$(CURDIR)/.cache/forges/bin $(BIN)/pytest -q -n 2 --dist worksteal -m forges tests/forge

.cache/forges/ready:
	$(CONDA) create -y -q -p $(CURDIR)/$(@D) -c conda-forge gitea=1.25 tea=0.12 gh glab
	touch $@

test-pool: .venv/ready .cache/pool/ready
	$(BIN)/pytest -q -m pool tests/pool

.cache/pool/ready:
	$(CONDA) create -y -q -p $(CURDIR)/$(@D) -c conda-forge temporalio-cli=1.7 postgresql
	touch $@

screenshots: .venv/ready
	$(BIN)/python -m tests.web.screenshots

# `make bench ONLY=start_up` runs one of them.
bench: .venv/ready .cache/pool/ready $(foreach peer,dbos langgraph strands loop-context,$(BENCH)/$(peer)/ready)
	$(BIN)/python -m compileall -q supervisor
	$(BIN)/python benchmarks/run.py $(ONLY)

$(BENCH)/loop-context/ready:
	npm install --silent --prefix $(@D) @cobusgreyling/loop-context@1.5.0
	touch $@

$(BENCH)/%/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q $(PEER_$*)
	touch $@

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e '.[all,dev]'
	touch $@

.venv-demo/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install -q -c constraints.txt -e .
	touch $@
