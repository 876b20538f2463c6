"""Scoring one loaded model on several data sets."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.runner import BaseLoop, Runner, TestLoop
from mmseg.registry import DATASETS, LOOPS
from tqdm import tqdm

from hyro_mmseg.datasets import BENCHMARKS
from hyro_mmseg.evaluation.report import results_table, write_class_scores, write_results


@LOOPS.register_module()
class BenchmarksLoop(BaseLoop):
    """Run MMEngine's test loop on each data set, saving the results as they come.

    Args:
        dataloader, evaluator: Configs, as the runner passes them to any test loop.
        datasets: Configs by name. Each takes the place of the dataloader's own in turn.
        missing: Benchmarks that were asked for and not found, which get an empty column.
        limit: Score only this many images of each.
        published: A released model's ``title`` and ``scores``, to quote in the table.
        **kwargs: For ``TestLoop``.

    Attributes:
        current: The name of the data set that is being scored.
    """

    def __init__(
        self,
        runner: Runner,
        dataloader: Mapping,
        evaluator: Any,
        datasets: Mapping[str, Mapping],
        missing: Sequence[str] = (),
        limit: int | None = None,
        published: Mapping | None = None,
        **kwargs: Any,
    ) -> None:
        self._missing, self._published = missing, published
        self._loops = {}
        for name, config in datasets.items():
            dataset = DATASETS.build(config)
            if limit and limit < len(dataset):
                dataset.get_subset_(limit)
            loader = {**dataloader, 'dataset': dataset}
            self._loops[name] = _TestLoopWithBar(runner, loader, evaluator, **kwargs)
        self.current = next(iter(self._loops))
        super().__init__(runner, self._loops[self.current].dataloader)

    @property
    def evaluator(self) -> Any:
        return self._loops[self.current].evaluator

    def run(self) -> dict[str, dict]:
        results, folder = {}, Path(self.runner.work_dir)
        for name, loop in self._loops.items():
            self.current, self.dataloader = name, loop.dataloader  # Hooks read these.
            results[name] = loop.run_as(name)
            write_results(results, folder / 'results.json')
            for metric in loop.evaluator.metrics:
                if hasattr(metric, 'per_class'):
                    write_class_scores(metric.per_class, folder / 'per_class' / f'{name}.csv')

        asked = [*results, *self._missing]
        titles = {name: known.title for name, known in BENCHMARKS.items() if name in asked}
        titles.update({name: name for name in asked if name not in titles})
        table = results_table(results, titles, self._published)
        absent = f'\nNot found, so not scored: {", ".join(self._missing)}.' * bool(self._missing)
        self.runner.logger.info(f'Scores, also in {folder / "results.json"}:\n{table}{absent}')
        return results


class _TestLoopWithBar(TestLoop):
    def run_as(self, name: str) -> dict:
        self._bar = tqdm(
            desc=name,
            total=len(self.dataloader),
            unit='batch',
            disable=not is_main_process(),
            mininterval=0.1 if sys.stderr.isatty() else 60,  # A log file keeps every redraw.
        )
        with self._bar:
            return self.run()

    def run_iter(self, idx: int, data_batch: Any) -> None:
        super().run_iter(idx, data_batch)
        self._bar.update()
        if idx + 1 == len(self.dataloader):
            self._bar.close()  # before the scores are logged
