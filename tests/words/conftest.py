import pytest

from hyro_mmseg import Predictor
from hyro_mmseg._words import shipped
from projects.words.embeddings import embed_shipped_words


@pytest.fixture(scope='session')
def tiny_embeddings(tiny_default, tmp_path_factory):
    path = tmp_path_factory.mktemp('words') / 'embeddings.safetensors'
    predictor = Predictor(tiny_default)
    path.write_bytes(embed_shipped_words(predictor))
    return predictor, path


@pytest.fixture
def predictor(tiny_embeddings, monkeypatch):
    """The tiny default model, with the tree's words embedded for it."""
    predictor, path = tiny_embeddings
    monkeypatch.setattr(shipped, 'EMBEDDINGS', path)
    return predictor
