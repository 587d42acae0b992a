PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs bench gpu clean

$(VENV)/installed-%: pyproject.toml
	test -d $(VENV) || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
.PRECIOUS: $(VENV)/installed-%

demo: $(VENV)/installed-test
	$(BIN)/python -m dtrunp.corpus.demo out
	$(BIN)/dtrunp train --data demo -o out/demo.safetensors --force
	$(BIN)/dtrunp generate out/demo.safetensors --bars 8 --seed 1 -o out/demo.mid --force
	$(BIN)/dtrunp generate --primer out/phrase.mid --bars 8 --seed 1 --force \
		-o out/continued.mid -o out/continued.wav -o out/continued.png
	$(BIN)/dtrunp harmonize out/tune.mid --seed 1 --force \
		-o out/harmonized.mid -o out/harmonized.wav -o out/harmonized.png
	$(BIN)/dtrunp recall out/song.mid --max-order 9 --cue 6 --force \
		-o out/recalled.mid --plot out/recalled.png

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -n 2 --dist loadfile

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/installed-test
	$(BIN)/python docs/build_reference.py

# ROWS picks groups of rows, as in: make bench ROWS="paper recall"
bench: $(VENV)/installed-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m tests.bench.cpu $(ROWS)

gpu: $(VENV)/installed-test $(VENV)/installed-cuda
	$(BIN)/python -c "import torch" || $(BIN)/python -m pip install --quiet torch
	DTRUNP_REQUIRE_GPU=1 $(BIN)/python -m pytest tests/kernels/test_gpu.py
	$(BIN)/python -m tests.bench.gpu

clean:
	rm -rf $(VENV) out build dist *.egg-info .pytest_cache .mypy_cache .ruff_cache .hypothesis
