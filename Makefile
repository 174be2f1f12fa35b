PYTHON ?= python3
VENV ?= .venv
SERVICES ?= .services
# A GPU's memory may not hold two trainings.
BRANCHES_AT_ONCE ?= $(if $(wildcard /dev/nvidia[0-9]*),1,2)
BIN := $(abspath $(VENV))/bin
# DVC looks its stages' commands up on PATH.
export PATH := $(BIN):$(PATH):$(abspath $(SERVICES))/bin

.PHONY: repro iris_evaluate face_evaluate test test-services lint deps install

repro: install
	@$(MAKE) --no-print-directory --jobs $(BRANCHES_AT_ONCE) iris_evaluate face_evaluate
	@echo
	@cat reports/iris/summary.txt reports/face/summary.txt
	@echo "To browse the runs: . $(VENV)/bin/activate && biorestore ui"

# Each branch takes half the cores. Their lines would spoil each other's progress bars.
iris_evaluate face_evaluate:
	TTY_COMPATIBLE=0 "$(BIN)/dvc" --wait-for-lock repro $@

# Two files at a time, on a thread each.
test: install
	OMP_NUM_THREADS=1 "$(BIN)/pytest" --numprocesses 2 --dist loadfile --no-loadscope-reorder

# A site's nights against real servers on loopback. Programs that aren't on PATH come from conda-forge.
test-services: install
	@for program in weed socat postgres initdb docker-compose; do \
		command -v $$program >/dev/null && continue; \
		command -v micromamba >/dev/null || { \
			echo "$$program is missing: install SeaweedFS, socat, PostgreSQL and docker-compose, or micromamba, which gets them."; \
			exit 1; }; \
		micromamba create --yes --quiet --prefix "$(abspath $(SERVICES))" --channel conda-forge \
			seaweedfs=4.18 socat postgresql=18 docker-compose || exit 1; \
	done
	"$(BIN)/pytest" -m services --exitfirst tests/services

lint: install
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-cache

# Rewrites each stage's modules in dvc.yaml from what it imports.
deps: install
	"$(BIN)/python" -m tests.stage_imports

install: $(VENV)/installed
	@mkdir -p data/captures data/morphable

$(VENV)/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("biorestore needs Python 3.11: name it, as in make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	"$(BIN)/python" -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
