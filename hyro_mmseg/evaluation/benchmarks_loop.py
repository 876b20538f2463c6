"""Scoring one loaded model on several data sets."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine.dist import broadcast_object_list, is_main_process
from mmengine.model import is_model_wrapper
from mmengine.runner import BaseLoop, Runner, TestLoop
from mmseg.registry import DATASETS, LOOPS

from hyro_mmseg.datasets import BENCHMARKS, OpenVocabDataset
from hyro_mmseg.evaluation.finished import FinishedScores, data_key, files_key, key_of, model_key
from hyro_mmseg.evaluation.report import results_table, write_class_scores, write_results
from hyro_mmseg.models import OpenVocabSegmentor
from hyro_mmseg.progress import progress_bar


@LOOPS.register_module()
class BenchmarksLoop(BaseLoop):
    """Run MMEngine's test loop on each data set, saving the results as they come.

    A data set is not scored again in the same work folder while model, data and settings stay.

    Args:
        dataloader, evaluator: Configs, as the runner passes them to any test loop.
        datasets: Configs by name. Each takes the place of the dataloader's own in turn.
        missing: Benchmarks that were asked for and not found, which get an empty column.
        limit: Score only this many images of each.
        published: A released model's ``title`` and ``scores``, to quote in the table.
        outputs: Folders where hooks write files, in a subfolder for each data set. A change in
            those files has the data set scored again.
        reuse: ``False`` scores everything again.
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
        outputs: Sequence[str] = (),
        reuse: bool = True,
        **kwargs: Any,
    ) -> None:
        self._missing, self._published = missing, published
        self._outputs, self._reuse = outputs, reuse
        self._loops, self._settings = {}, {}
        for name, config in datasets.items():
            dataset = DATASETS.build(config)
            if limit and limit < len(dataset):
                dataset.get_subset_(limit)
            loader = {**dataloader, 'dataset': dataset}
            self._loops[name] = _TestLoopWithBar(runner, loader, evaluator, **kwargs)
            self._settings[name] = key_of(config, dataloader.get('batch_size'), evaluator, kwargs)
        self.current = next(iter(self._loops))
        super().__init__(runner, self._loops[self.current].dataloader)

    @property
    def evaluator(self) -> Any:
        return self._loops[self.current].evaluator

    def run(self) -> dict[str, dict]:
        folder = Path(self.runner.work_dir)
        finished = FinishedScores(folder / 'finished.json')
        keys = self._input_keys() if is_main_process() else {}
        # The main process decides, since the others may see other files.
        shared = [{n: finished.get(n, self._key(n, k)) for n, k in keys.items() if self._reuse}]
        broadcast_object_list(shared)
        done = {name: result for name, result in shared[0].items() if result}

        for name, loop in self._loops.items():
            if name in done:
                self.runner.logger.info(
                    f'{name} was scored before with this model and data. '
                    f'To score it again, remove {finished.path}.'
                )
            else:
                pending = [other for other in self._loops if other not in done]
                done[name] = {'scores': self._score(name, pending), 'per_class': loop.per_class}
                if name in keys:
                    finished.put(name, self._key(name, keys[name]), done[name])
            results = {known: done[known]['scores'] for known in self._loops if known in done}
            write_results(results, folder / 'results.json')
            if per_class := done[name]['per_class']:
                write_class_scores(per_class, folder / 'per_class' / f'{name}.csv')

        self._log_table(results, folder)
        return results

    def _score(self, name: str, pending: Sequence[str]) -> dict:
        """Run one loop. Pending ones with the same photos go along, so each is encoded once."""
        loop = self._loops[name]
        model = (
            self.runner.model.module if is_model_wrapper(self.runner.model) else self.runner.model
        )
        self._select(name)
        if loop.has_results:
            return loop.finish()
        alike = [
            n for n in pending if n != name and loop.photos and self._loops[n].photos == loop.photos
        ]
        if not (alike and isinstance(model, OpenVocabSegmentor)):
            return loop.run_as(name)
        batches = {other: iter(self._loops[other].dataloader) for other in alike}

        def run_others(index: int) -> None:
            for other in alike:
                self._select(other)
                self._loops[other].run_along(index, next(batches[other]))
            self._select(name)

        with model.sharing_features():
            return loop.run_as(' and '.join([name, *alike]), run_others)

    def _select(self, name: str) -> None:
        self.current, self.dataloader = name, self._loops[name].dataloader  # Hooks read these.

    def _input_keys(self) -> dict[str, str]:
        """For each data set that can list its files, a hash of all that its scores depend on."""
        model, config = self.runner.model, self.runner.cfg
        of_model = key_of(
            model_key(model.module if is_model_wrapper(model) else model),
            config.get('model'),
            config.get('custom_hooks'),
        )
        return {
            name: key_of(of_model, self._settings[name], data_key(loop.dataloader.dataset))
            for name, loop in self._loops.items()
            if hasattr(loop.dataloader.dataset, 'get_data_info')
        }

    def _key(self, name: str, inputs: str) -> str:
        written = [files_key(sorted(Path(folder, name).rglob('*'))) for folder in self._outputs]
        return key_of(inputs, self._outputs, written)

    def _log_table(self, results: Mapping[str, Mapping], folder: Path) -> None:
        asked = [*results, *self._missing]
        titles = {name: known.title for name, known in BENCHMARKS.items() if name in asked}
        titles.update({name: name for name in asked if name not in titles})
        table = results_table(results, titles, self._published)
        if self._missing:
            table += f'\nNot found, so not scored: {", ".join(self._missing)}.'
        self.runner.logger.info(f'Scores, also in {folder / "results.json"}:\n{table}')


class _TestLoopWithBar(TestLoop):
    has_results = False

    @cached_property
    def photos(self) -> list[str]:
        """The files of a data set of ours, in order."""
        dataset = self.dataloader.dataset
        indices = range(len(dataset)) if isinstance(dataset, OpenVocabDataset) else ()
        return [dataset.get_data_info(index)['img_path'] for index in indices]

    @property
    def per_class(self) -> list:
        return next((m.per_class for m in self.evaluator.metrics if hasattr(m, 'per_class')), [])

    def run_as(self, name: str, after_batch: Callable[[int], None] = lambda _: None) -> dict:
        self._after_batch = after_batch
        self._bar = progress_bar(
            desc=name, total=len(self.dataloader), unit='batch', disable=not is_main_process()
        )
        with self._bar:
            return self.run()

    def run_iter(self, idx: int, data_batch: Any) -> None:
        super().run_iter(idx, data_batch)
        self._after_batch(idx)
        self._bar.update()
        if idx + 1 == len(self.dataloader):
            self._bar.close()  # before the scores are logged

    def run_along(self, idx: int, data_batch: Any) -> None:
        """Take a batch during another loop's run."""
        self.has_results = True
        super().run_iter(idx, data_batch)

    def finish(self) -> dict:
        """Score the batches that :meth:`run_along` took."""
        self.runner.call_hook('before_test')
        self.runner.call_hook('before_test_epoch')
        metrics = self.evaluator.evaluate(len(self.dataloader.dataset))
        self.runner.call_hook('after_test_epoch', metrics=metrics)
        self.runner.call_hook('after_test')
        self.has_results = False
        return metrics
