"""The model that wires backbone, necks and head together."""

from hyro_mmseg.models.segmentors.open_vocab_segmentor import OpenVocabSegmentor

__all__ = ['OpenVocabSegmentor']
