"""From a training checkpoint to a model file."""

from dataclasses import replace
from pathlib import Path

from mmengine.config import Config

from hyro_mmseg.checkpoints.local_weights import portable_sources
from hyro_mmseg.checkpoints.model_file import ModelFile, checked_destination, plain
from hyro_mmseg.datasets.configs import leaf_datasets, training_prompts
from hyro_mmseg.engine.loading import build_model, load_weights, read_checkpoint
from hyro_mmseg.errors import InputError
from hyro_mmseg.models.weights import digest_of


def export(config: Config, checkpoint: str | Path, destination: str | Path) -> ModelFile:
    """Write the trained tensors, and name the base weights that they go with.

    Base weights that cannot be downloaded again, such as random ones or those of a converted
    model, are written too.
    """
    destination = checked_destination(destination)
    trained = read_checkpoint(str(checkpoint))
    model = build_model(config)
    if not hasattr(model, 'base_weights'):
        raise InputError(
            f'A model file holds an OpenVocabSegmentor, not {type(model).__name__}. '
            'Use the config and the checkpoint as they are.'
        )
    digest: str | None = digest_of(model.base_weights.values())
    load_weights(model, trained, str(checkpoint))
    tensors, base = model.state_dict(), model.base_weights

    described = getattr(model, 'file', None) or _described_by(config)  # A Distiller has a file.
    settings = plain(described.model)
    (settings.get('train_cfg') or {}).pop('feature_cache_dir', None)  # a path of this machine
    backbone = settings['backbone']
    sources = getattr(model.backbone, 'weight_sources', {})
    if not sources or digest_of(base.values()) != digest:
        digest = None
        backbone.update(getattr(model.backbone, 'without_weights', {}))
    else:
        tensors = {key: value for key, value in tensors.items() if key not in base}
        backbone.update(portable_sources(sources, destination, str(digest)))
    file = replace(described, model=settings, base_digest=digest, published=None)
    file.write(destination, tensors)
    return file


def _described_by(config: Config) -> ModelFile:
    pipeline = plain(next(leaf_datasets(config.test_dataloader.dataset))['pipeline'])
    return ModelFile(config.model, pipeline, trained_on=training_prompts(config))
