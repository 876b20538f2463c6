"""Scoring one loaded model on several data sets."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.dist import master_only
from mmengine.runner import BaseLoop, Runner, TestLoop
from mmseg.registry import DATASETS, LOOPS
from prettytable import PrettyTable


@LOOPS.register_module()
class BenchmarksLoop(BaseLoop):
    """Run MMEngine's test loop once for each benchmark, and write ``results.json``.

    Args:
        dataloader, evaluator: Configs, as the runner passes them to any test loop.
        benchmarks: Each takes the place of the dataloader's own in turn.
        limit: Score only this many images of each.
        **kwargs: For ``TestLoop``.

    Attributes:
        current: The name of the benchmark that is being scored.
    """

    def __init__(
        self,
        runner: Runner,
        dataloader: Mapping,
        evaluator: Any,
        benchmarks: Sequence[str] | None = None,
        limit: int | None = None,
        **kwargs: Any,
    ) -> None:
        self._loops = {}
        for name, config in benchmark_datasets(dataloader['dataset'], benchmarks).items():
            dataset = DATASETS.build(config)
            if limit and limit < len(dataset):
                dataset.get_subset_(limit)
            self._loops[name] = TestLoop(
                runner, {**dataloader, 'dataset': dataset}, evaluator, **kwargs
            )
        self.current = next(iter(self._loops))
        super().__init__(runner, self._loops[self.current].dataloader)

    @property
    def evaluator(self) -> Any:
        return self._loops[self.current].evaluator

    def run(self) -> dict[str, dict]:
        results, path = {}, Path(self.runner.work_dir, 'results.json')
        for name, loop in self._loops.items():
            self.current, self.dataloader = name, loop.dataloader  # Hooks read these.
            results[name] = loop.run()
            _save(results, path)
        self.runner.logger.info(f'Scores, also in {path}:\n{_table(results)}')
        return results


def benchmark_datasets(dataset: Mapping, benchmarks: Sequence[str] | None) -> dict[str, dict]:
    """Dataset configs by name: ``dataset`` pointed at each benchmark, or else as it is."""
    if benchmarks:
        return {name: {**dataset, 'benchmark': name} for name in benchmarks}
    return {dataset.get('benchmark', dataset['type']): dict(dataset)}


@master_only
def _save(results: dict[str, dict], path: Path) -> None:
    path.write_text(json.dumps(results, indent=2, default=float) + '\n')


def _table(results: dict[str, dict]) -> str:
    table = PrettyTable(['', *results], align='r', float_format='.2')
    for key in next(iter(results.values())):
        table.add_row([key, *(scores[key] for scores in results.values())])
    return table.get_string()
