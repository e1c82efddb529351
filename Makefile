CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
ENVIRONMENT ?= $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),environment-cuda.yml,environment.yml)
BIN := .env/bin

.PHONY: env demo lint test

env: .env/.ready

.env/.ready: $(ENVIRONMENT) setup.py
	$(if $(CONDA),,$(error Install micromamba, mamba or conda first: https://conda-forge.org/download/))
	if [ -d .env/conda-meta ]; then rm -rf .env; fi
	"$(CONDA)" env create --yes --quiet --prefix "$(CURDIR)/.env" --file $(ENVIRONMENT)
	touch $@

demo: env
	$(BIN)/python tools/demo.py

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Two workers share the cores, so idle threads must sleep.
test: lint
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses 2 --dist loadfile

include experiments/evidence.mk experiments/learning.mk experiments/consistency.mk experiments/speed.mk
