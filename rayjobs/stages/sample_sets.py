"""Reading traces into polls for `vote` and `sweep`: on the driver, or through Ray Data when large."""

import pickle
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import pyarrow as pa

from calib.errors import InputError
from calib.report.page import prepare_drawing
from calib.storage import Location
from calib.traces.cells import BadCell
from calib.traces.columns import match_columns
from calib.traces.files import iter_table
from calib.traces.keys import Keys
from calib.traces.readers import Options, Part, iter_part, iter_traces, list_parts
from calib.traces.schema import KEY, with_columns
from calib.voting.grouping import build_polls
from calib.voting.poll import Poll
from calib.voting.reading import read_options, reduce_batches, stack
from rayjobs.cli.console import progress
from rayjobs.settings.polls import PollSettings


class PollSource:
    def __init__(self, settings: PollSettings) -> None:
        self.settings = settings
        self.options = read_options(settings.column, settings.confidence_scale)
        self.parts = list_parts(settings.inputs)
        self.megabytes = sum(part.location.info().size for part in self.parts) / 1e6
        self.is_large = len(self.parts) > 1 and self.megabytes > settings.ray_above_mb
        if self.is_large or settings.dry_run:
            next(iter_traces(settings.inputs, **self.options))  # a missing column is told before any worker

    @property
    def plan(self) -> dict[str, Any]:
        reader = "Ray Data" if self.is_large else "the driver"
        return {"files": len(self.parts), "megabytes": round(self.megabytes, 1), "read_by": reader}

    def read(self, positions: Sequence[float]) -> list[Poll]:
        """A large source needs Ray to be connected."""
        settings = self.settings
        if self.is_large:
            reduced = self._reduce_on_ray(positions)
        else:
            reduced = reduce_batches(iter_traces(settings.inputs, **self.options), positions, settings.window)
        with ThreadPoolExecutor(1) as meanwhile:  # joining equal answers is mostly waiting for math-verify
            meanwhile.submit(prepare_drawing)
            options = settings.model_dump(include={"exact_answers", "grader"})
            return build_polls(stack(reduced), positions, settings.window, **options)

    def _reduce_on_ray(self, positions: Sequence[float]) -> list[pa.Table]:
        import ray.data

        from rayjobs.runtime.resources import OFF_GPU_NODES, Pool
        from rayjobs.runtime.scheduling import await_workers
        from rayjobs.stages.pipeline import quiet
        from rayjobs.trials.driver import real_cores

        await_workers([Pool(1)], Location.of(self.settings.folder), self.settings.wait_minutes)
        work = partial(_reduce_part, self.parts, self.options, positions, self.settings.window)
        pool = ray.data.TaskPoolStrategy(size=self.settings.workers or real_cores())
        indices = quiet(ray.data.range(len(self.parts), override_num_blocks=len(self.parts)))
        results: dict[int, list[pa.Table]] = {}
        with progress("Files", len(self.parts)) as advance:
            for row in indices.map(work, compute=pool, label_selector=OFF_GPU_NODES).iter_rows():
                if isinstance(result := pickle.loads(row["result"]), InputError):
                    raise result
                results[row["id"]] = result
                advance(1)
        keys = Keys(["scorer"])
        return [
            self._keyed(keys, self.parts[index], table)
            for index in sorted(results)
            for table in results[index]
        ]

    def _keyed(self, keys: Keys, part: Part, table: pa.Table) -> pa.Table:
        """A worker sees only its own file. This numbers and checks samples across all."""
        given = [name for name in (*KEY, "scorer") if name in table.column_names]
        try:
            keyed = keys.complete(table.select(given), part, 0)
        except BadCell as error:
            raise InputError(f"{part.location}: {error}.") from None
        return with_columns(table, sample=keyed["sample"])


def _reduce_part(
    parts: list[Part], options: Options, positions: Sequence[float], window: int, row: dict[str, Any]
) -> dict[str, Any]:
    """Bad input travels back as a value: raised here, it would reach the user as a traceback."""
    result: list[pa.Table] | InputError
    part = parts[row["id"]]
    try:
        result = reduce_batches(iter_part(part, **options), positions, window)
        if result and not _gives_samples(part, options):
            result = [table.drop_columns("sample") for table in result]
    except InputError as error:
        result = error
    return {"id": row["id"], "result": pickle.dumps(result)}


def _gives_samples(part: Part, options: Options) -> bool:
    """Whether the sample numbers are the file's own, and not counted by the reader."""
    if part.is_pickle:
        return False
    names: list[str] = []

    def note(found: list[str]) -> list[str]:
        names.extend(found)
        return found[:1]

    next(iter_table(part.location, note))
    return "sample" in match_columns(names, KEY, options.get("rename") or {}, part.location)
