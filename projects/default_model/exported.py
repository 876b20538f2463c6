"""A predictor as an ONNX file, run by onnxruntime."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from hyro_mmseg import Predictor, Vocabulary
from hyro_mmseg.deploy import export_onnx


def onnx_labeller(
    predictor: Predictor, vocabulary: Vocabulary, int8: bool
) -> tuple[Callable[[np.ndarray], np.ndarray], float]:
    """A function from RGB pixels to labels, on as many threads as torch; and its file's MB."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as name:
        path = export_onnx(predictor, Path(name, 'model.onnx'), vocabulary, int8=int8)
        session, size = onnxruntime.InferenceSession(path, options), path.stat().st_size
    return lambda photo: session.run(None, {'image': photo})[0], size / 1e6
