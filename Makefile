PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadgroup

.PHONY: demo test test-slow lint reference warm-start planner-start long-start

demo: .venv/installed
	$(BIN)/python -m coach.train recipes/demo.yaml --out runs/demo

test: .venv/installed
	$(PYTEST) -m "not slow"

test-slow: .venv/installed
	$(PYTEST) -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: .venv/installed
	$(BIN)/python docs/reference.py > docs/reference.md
	$(BIN)/python tests/surface.py

warm-start: .venv/installed
	$(BIN)/python -m coach.train recipes/tiny-models/warm-start.yaml --out runs/warm-start
	$(BIN)/python -m coach.export runs/warm-start runs/tiny_phone --scorers
	rm -rf rollout/model/tiny_phone
	mv runs/tiny_phone rollout/model/tiny_phone

planner-start: .venv/installed
	$(BIN)/python -m coach.train recipes/tiny-models/planner-start.yaml --out runs/planner-start
	rm -rf rollout/model/tiny_planner
	$(BIN)/python -m coach.export runs/planner-start rollout/model/tiny_planner --scorers

long-start: .venv/installed
	$(BIN)/python -m coach.train recipes/tiny-models/long-start.yaml --out runs/long-start
	rm -rf rollout/model/tiny_long
	$(BIN)/python -m coach.export runs/long-start rollout/model/tiny_long

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install $(PIP_FLAGS) --editable ".[data,deepspeed,dev,four-bit,gymnasium,miniwob,wandb]"
	touch $@
