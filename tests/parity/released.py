"""Checkpoints in the released layouts."""

import json
from pathlib import Path

import torch
from mmseg.apis import init_model

from hyro_mmseg.checkpoints import ModelFile
from hyro_mmseg.cli import main
from tests.parity import seeded

DATA = Path(__file__).parent / 'data'


def layout_of(stem):
    return json.loads((DATA / f'{stem}.layout.json').read_text())


def blank_state(stem):
    """Every key and shape of a layout, in a few kilobytes."""
    return {key: torch.zeros(()).expand(shape) for key, shape, *_ in layout_of(stem)}


def converted_model(stem, folder):
    """The model and config that ``hyro convert`` makes of a seeded checkpoint."""
    released, converted = folder / 'released.pth', folder / 'model.safetensors'
    trainer = {
        'iteration': 79999,
        '_trainer': {'optimizer': {'state': {0: {'step': torch.ones(())}}}},
    }
    torch.save(
        {'model': seeded.state_dict(layout_of(stem)), 'trainer': trainer, 'iteration': 79999},
        released,
    )
    assert main(['convert', str(released), str(converted)]) == 0
    released.unlink()
    config = ModelFile.read(converted).to_config()
    model = init_model(config, str(converted), 'cpu', {'model.test_cfg.keep_scores': True})
    converted.unlink()
    return model, config
