PYTHON ?= python3
TORCH ?= torch==2.14.1 torchvision==0.29.1

BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --timeout 600
DEMO_CONFIG := configs/hyro/hyro_demo_shapes.py
DEMO_DIR := work_dirs/hyro_demo_shapes
PHOTO = $$($(BIN)/python -c 'import matplotlib as m; print(m.get_data_path())')/sample_data/grace_hopper.jpg

.PHONY: install demo test test-slow test-all test-oldest test-compiled-mmcv lint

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
	$(PYTEST) -m 'not slow'

test-slow: $(INSTALLED)
	$(PYTEST) -m slow

test-all: test test-slow

# The tests that each extra must pass. Those of the main install are run along with video's.
TESTS_video := tests/io/video tests/inference/video tests/models/backbones tests/utils/test_hub.py \
	tests/utils/test_int8.py tests/test_shipped_models.py tests/inference/test_tuning.py tests/io/test_photos.py
TESTS_objects := tests/inference/objects
TESTS_geo := tests/io/rasters
TESTS_onnx := tests/deploy
TESTS_web := tests/app

test-oldest: $(addprefix test-oldest-,video objects geo onnx web)

# Tests one extra on the oldest Python, with every library at the lower bound in setup.cfg.
test-oldest-%:
	uv venv --clear --python 3.10 .venv-oldest/$*
	uv pip install --python .venv-oldest/$* --resolution lowest-direct \
		--editable '.[$*]' 'pytest>=9' 'playwright>=1.50' 'httpx>=0.27' 'trustme>=1.1'
	OMP_NUM_THREADS=1 .venv-oldest/$*/bin/pytest $(TESTS_$*)

# Runs the lines in docs/install.md beside a compiled mmcv, then the shipped models and some tests.
COMPILED := micromamba run --prefix $(CURDIR)/.venv-oldest/mmcv
test-compiled-mmcv:
	rm -rf .venv-oldest/mmcv
	micromamba create --yes --prefix $(CURDIR)/.venv-oldest/mmcv --channel conda-forge python=3.10 \
		'mmcv=2.1.0=cpu*' 'pytorch=2.1.*=cpu*' torchvision numpy=1.26 pip
	$(COMPILED) pip install mmsegmentation==1.2.2 opencv-python-headless numpy==1.26.4 pytest
	sed -n '/^pip list/,/transformers==/p' docs/install.md | $(COMPILED) bash -e
	$(COMPILED) python -c 'from mmcv.ops import get_compiler_version as version; print(version())'
	$(COMPILED) pytest tests/test_shipped_models.py tests/projects/test_neck_swap.py \
		tests/mmseg_ext/engine/test_neck_hooks.py tests/mmseg_ext/workarounds/test_checkpoint_loading.py tests/parity/test_vit_b.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
