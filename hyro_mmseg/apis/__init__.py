"""Pictures and files made from predictions."""

from hyro_mmseg.apis.drawing import draw_overlay
from hyro_mmseg.apis.saving import SavePredictionsHook, save_labels

__all__ = ['SavePredictionsHook', 'draw_overlay', 'save_labels']
