PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test-model test test-all lint

demo: $(VENV)/.installed
	$(BIN)/tal-study run quickstart

# A small pretrained model. Where it cannot be downloaded, the tests make do with a local one.
test-model: $(VENV)/.installed-dev
	-test -f $(VENV)/test-model/model.safetensors || HF_HUB_DISABLE_TELEMETRY=1 $(BIN)/python -c "import huggingface_hub as hub; \
	[hub.hf_hub_download('timm/resnet18.a1_in1k', name, local_dir='$(VENV)/test-model') for name in ('config.json', 'model.safetensors')]"

test: test-model
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

test-all: test-model
	$(BIN)/pytest -n 2 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/.installed
