"""From users' files to polls on one machine, reading each token once and in bounded batches."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import pyarrow as pa

from calib.traces.readers import Options, iter_traces
from calib.voting.features import WINDOW
from calib.voting.grouping import build_polls
from calib.voting.poll import Poll
from calib.voting.reduction import COLUMNS, reduce_traces
from calib.voting.studies import ABLATED_POSITIONS

BATCHES_AHEAD = 2


def read_polls(
    inputs: Sequence[str],
    positions: Sequence[float] = ABLATED_POSITIONS,
    *,
    window: int = WINDOW,
    exact_answers: bool = False,
    grader: str | None = None,
) -> list[Poll]:
    """`positions` are those that CDG can then be asked to use."""
    reduced = reduce_batches(iter_traces(inputs, **read_options()), positions, window)
    return build_polls(stack(reduced), positions, window, exact_answers=exact_answers, grader=grader)


def read_options(rename: Mapping[str, str] | None = None, confidence_scale: float | None = None) -> Options:
    return Options(required=["answer"], columns=COLUMNS, rename=rename, confidence_scale=confidence_scale)


def reduce_batches(batches: Iterable[pa.Table], positions: Sequence[float], window: int) -> list[pa.Table]:
    """Decoding the next batch and reducing the last take about as long, so they run side by side."""
    reduced: list[pa.Table] = []
    running: deque[Future[pa.Table]] = deque()
    with ThreadPoolExecutor(1) as pool:
        for batch in batches:
            running.append(pool.submit(reduce_traces, batch, positions, window))
            if len(running) > BATCHES_AHEAD:
                reduced.append(running.popleft().result())
    return reduced + [future.result() for future in running]


def stack(reduced: Sequence[pa.Table]) -> pa.Table:
    return pa.concat_tables(reduced, promote_options="default").combine_chunks()
