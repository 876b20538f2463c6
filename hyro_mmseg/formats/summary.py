"""A table of each photo's confidence and areas, for choosing what to correct first."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from hyro_mmseg import atomic
from hyro_mmseg._prediction import Prediction
from hyro_mmseg.formats.writer import Files, Listed, Writer


class SummaryWriter(Writer):
    """``summary.csv``, with the least confident photo first, and each class's share of it."""

    output = 'summary.csv'
    signature = b'photo,confidence,'

    def describe(self, prediction: Prediction) -> list[float]:
        figures = (prediction.mean_confidence, *prediction.areas.values())
        return [round(figure, 4) for figure in figures]

    def write_listing(self, photos: Sequence[Listed], files: Files) -> None:
        header = ['photo', 'confidence', *dict.fromkeys(self.vocabulary.names)]
        rows = sorted(([photo.name, *photo.data] for photo in photos), key=lambda row: row[1])
        write_table(self.path, [header, *rows], files)


def write_table(path: Path, rows: Iterable[Sequence], files: Files = atomic) -> None:
    """Write a CSV file that a spreadsheet shows as it is meant."""
    # Without the byte-order mark, Excel garbles names that are not ASCII.
    with (
        files.writing(path) as draft,
        draft.open('w', encoding='utf-8-sig', errors='backslashreplace', newline='') as file,
    ):
        csv.writer(file).writerows([_as_text(cell) for cell in row] for row in rows)


def _as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    runs = isinstance(cell, str) and cell.lstrip().startswith(('=', '+', '-', '@'))
    return f"'{cell}" if runs else cell
