"""A table of each photo's confidence and areas, for choosing what to correct first."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hyro_mmseg import atomic
from hyro_mmseg.formats.writer import Writer
from hyro_mmseg.vocabulary import Vocabulary

if TYPE_CHECKING:
    from hyro_mmseg.apis.prediction import Prediction


class SummaryWriter(Writer):
    """``summary.csv``, with the least confident photo first, and each class's share of it."""

    output = 'summary.csv'
    signature = b'photo,confidence,'

    def __init__(self, folder: Path, vocabulary: Vocabulary) -> None:
        super().__init__(folder, vocabulary)
        self._rows: list[list] = []

    def add(self, prediction: 'Prediction', stem: str, photo: str) -> None:
        figures = (prediction.mean_confidence, *prediction.areas.values())
        self._rows.append([photo, *(round(figure, 4) for figure in figures)])

    def close(self) -> None:
        header = ['photo', 'confidence', *dict.fromkeys(self.vocabulary.names)]
        write_table(self.path, [header, *sorted(self._rows, key=lambda row: row[1])])


def write_table(path: Path, rows: Iterable[Sequence]) -> None:
    """Write a CSV file that a spreadsheet shows as it is meant."""
    # Without the byte-order mark, Excel garbles names that are not ASCII.
    with (
        atomic.writing(path) as draft,
        draft.open('w', encoding='utf-8-sig', errors='backslashreplace', newline='') as file,
    ):
        csv.writer(file).writerows([_as_text(cell) for cell in row] for row in rows)


def _as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    runs = isinstance(cell, str) and cell.lstrip().startswith(('=', '+', '-', '@'))
    return f"'{cell}" if runs else cell
