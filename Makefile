PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --disable-pip-version-check
PYTEST := ORCHESTRA_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile
KERNELS := $(wildcard engine/orchestra_engine/local/native/csrc/*)
LLAMA_CPP := -DGGML_NATIVE=ON -DLLAVA_BUILD=OFF \
	-DCMAKE_PROJECT_llama.cpp_INCLUDE=$(CURDIR)/scripts/llama_cpp.cmake

.PHONY: demo test lint test-integration docs bench eval

demo: .venv/.local
	@$(BIN)/python examples/demo.py

test: lint
	$(PYTEST) --ignore tests/integration

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

test-integration: .venv/.integration
	sh scripts/install_programs.sh
	sh scripts/install_clients.sh
	$(PYTEST) tests/integration

docs: .venv/.test
	$(BIN)/python -m scripts.reference
	$(BIN)/mkdocs build

bench: .venv/.bench
	@$(BIN)/python -m benchmarks.engine --plot docs/images/decode.png

eval: .venv/.eval
	@$(BIN)/python -m benchmarks.eval

.venv/.torch:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Orchestra needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(PIP) --quiet 'pip>=25.1' >&2
	sh scripts/install_torch.sh $(BIN) >&2
	@touch $@

.venv/.local: .venv/.torch pyproject.toml setup.py $(KERNELS)
	$(PIP) --editable '.[local,serve]' >&2
	@touch $@

.venv/.test: .venv/.local
	$(PIP) --editable '.[all]' --group test >&2
	@touch $@

# llama.cpp is compiled for this CPU, which takes a few minutes.
.venv/.integration .venv/.bench .venv/.eval: .venv/.%: .venv/.test
	CMAKE_ARGS='$(LLAMA_CPP)' $(PIP) --group $* >&2
	@touch $@
