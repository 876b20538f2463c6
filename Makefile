PYTHON ?= python3
TORCH ?= torch==2.14.1 torchvision==0.29.1

RELEASED := 7165da2
BIN := .venv/bin
INSTALLED := .venv/.installed
DEMO_CONFIG := configs/hyro/hyro_demo_shapes.py
DEMO_DIR := work_dirs/hyro_demo_shapes
PHOTO = $$($(BIN)/python -c 'import matplotlib as m; print(m.get_data_path())')/sample_data/grace_hopper.jpg

.PHONY: install demo test lint

install: $(INSTALLED)

$(INSTALLED): setup.cfg
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install $(TORCH) --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/python tools/train.py $(DEMO_CONFIG) --work-dir $(DEMO_DIR)
	$(BIN)/python tools/test.py $(DEMO_CONFIG) "$$(cat $(DEMO_DIR)/last_checkpoint)" \
		--work-dir $(DEMO_DIR) --show-dir $(DEMO_DIR)/overlays
	$(BIN)/python tools/predict.py "$(PHOTO)" --classes person flag wall --out work_dirs/photo

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/griffe check hyro_mmseg --against $(RELEASED)
