"""Labelling a video, with scores carried from frame to frame. Files need the ``video`` extra."""

from hyro_mmseg.video.labelling import FramePrediction, label_video

__all__ = ['FramePrediction', 'label_video']
