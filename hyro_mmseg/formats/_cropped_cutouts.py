"""Cut-outs that are cropped to their subject, to be used apart from the photo."""

from pathlib import Path

from hyro_mmseg.errors import needing_extra
from hyro_mmseg.formats.pictures import CutoutWriter
from hyro_mmseg.vocabulary import Vocabulary


class CroppedCutoutWriter(CutoutWriter):
    """Cut-outs without their transparent margins."""

    output = 'cutouts-cropped'
    crop = True


class SoftCutoutWriter(CutoutWriter):
    """Cropped cut-outs with soft edges, to be put on another backdrop."""

    output = 'cutouts-soft'
    crop = soft = True

    def __init__(self, folder: Path, vocabulary: Vocabulary) -> None:
        super().__init__(folder, vocabulary)
        with needing_extra('objects', 'The format cutout-soft'):  # Say so before any work.
            import pymatting  # noqa: F401
