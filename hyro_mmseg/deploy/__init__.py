"""Running a model without PyTorch. It needs the ``onnx`` extra."""

from hyro_mmseg.deploy.onnx_file import export_onnx

__all__ = ['export_onnx']
