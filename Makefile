BIN := .venv/bin
UV := $(or $(shell command -v uv),.uv/bin/uv)

.PHONY: install demo browser test lint reference

install: .venv/installed

# Without uv on PATH, install a private copy. Run outside the clone, where pyenv does not read .python-version.
.uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet uv

# uv finds or downloads the interpreter that .python-version names.
.venv/installed: pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --clear .venv
	$(UV) pip install --quiet --compile-bytecode --python .venv --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/resight demo

# The web page is tested in Chromium: Debian's where it can be installed, otherwise Playwright's own.
browser: install
	command -v chromium || command -v chromium-browser \
		|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq chromium; } \
		|| $(BIN)/playwright install chromium

# The test networks are tiny, so two processes with one thread each are fastest.
test: install browser
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: install
	$(BIN)/python docs/generate_reference.py
