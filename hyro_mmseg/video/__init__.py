"""Labelling a video, with scores carried from frame to frame. Files need the ``video`` extra."""

from hyro_mmseg.video.labelling import FramePrediction, label_video
from hyro_mmseg.video.live import label_live

__all__ = ['FramePrediction', 'label_live', 'label_video']
