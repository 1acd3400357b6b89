PYTHON ?= python3
DATA ?= sample_images
BIN := .venv/bin
SCENES := sample_images/scenes

.PHONY: demo test lint paper bench bench-accuracy bench-familiarity bench-speed bench-engine bench-scale bench-measure bench-pretrained bench-paint

demo: .venv/.package
	$(BIN)/hmfseg train $(SCENES)/train/images $(SCENES)/train/masks -o out/demo/model.hmf --overwrite
	$(BIN)/hmfseg segment out/demo/model.hmf $(SCENES)/test/images -o out/demo/labels --overlay --overwrite
	$(BIN)/hmfseg evaluate out/demo/labels $(SCENES)/test/masks --images $(SCENES)/test/images \
		--html out/demo/report.html --overwrite
	@echo "The pictures are in out/demo/labels/overlay, and the report is out/demo/report.html"

test: .venv/.test
	$(BIN)/python -m pytest -q

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

paper: .venv/.package
	$(BIN)/python -m benchmarks.paper $(if $(filter-out sample_images,$(DATA)),--data "$(DATA)") -o out/paper

bench: bench-accuracy bench-familiarity bench-speed bench-engine bench-scale bench-measure bench-paint

bench-accuracy bench-familiarity bench-speed bench-paint: .venv/.test
	$(BIN)/python -m benchmarks.$(@:bench-%=%) --data "$(DATA)"

bench-pretrained: .venv/.pretrained
	$(BIN)/python -m benchmarks.pretrained --data "$(DATA)"

bench-engine bench-scale bench-measure: .venv/.test
	$(BIN)/python -m benchmarks.$(@:bench-%=%)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.package: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/.test .venv/.lint .venv/.pretrained: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$(@:.venv/.%=%)]"
	@touch $@
