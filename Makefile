PYTHON ?= python3
BIN := .venv/bin
UV := .uv/bin/uv

.PHONY: lab test test-slow lint bench real-models mutants challenge docs pins

lab: .venv/installed  ## JupyterLab with the explorer open. Try MODEL=model.onnx or ARGS=--no-browser.
	$(BIN)/rewrite-explorer $(if $(MODEL),"$(MODEL)") $(ARGS)

test: .venv/installed  ## The quick tests. They need no browser, no model and no Node.
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow" $(ARGS)

test-slow: .venv/installed  ## All the others. They download published models, and a browser if there is none.
	$(BIN)/pytest -n 2 --dist loadfile -m slow $(ARGS)

lint: .venv/installed node_modules/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

bench: .venv/installed
	$(BIN)/python -m tests.benchmarks $(ARGS)

real-models: .venv/installed  ## Also the models that PyTorch has to export. Installs several GB.
	$(BIN)/pip install --quiet torch torchvision diffusers transformers onnxscript
	$(BIN)/pytest tests/real tests/real/exported_models.py tests/real/exported_transformers.py

mutants: .venv/installed  ## Remove each guard and condition in turn, and see a test fail.
	$(BIN)/python -m tests.mutants

challenge: .venv/installed  ## Search two minutes for a site where each built-in rule is wrong. Try ARGS="--seed 1".
	$(BIN)/rewrite-explorer challenge all --seconds 120 $(ARGS)

docs: .venv/installed  ## The generated page and the README's pictures.
	$(BIN)/python -m docs.make_rules
	$(BIN)/python -m docs.make_recording
	$(BIN)/python -m explorer.lessons._refresh

pins: $(UV)  ## Names and versions only: a lock file would record where they came from.
	$(UV) pip compile --quiet --upgrade --extra dev --extra openvino --no-header --no-annotate pyproject.toml -o constraints.txt

.venv/installed: pyproject.toml constraints.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python .uv/bin/python .venv
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt --editable ".[dev,openvino]"
	touch $@

node_modules/installed: package.json
	npm install --silent --no-package-lock --no-audit --no-fund
	touch $@

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet uv
