"""The formats of other tools. Each that matches a file's columns is applied, in this order."""

from collections.abc import Collection, Iterator

from calib.errors import InputError
from calib.storage import Location
from calib.traces.batches import Batch, Record, RowBatch
from calib.traces.columns import first_column
from calib.traces.importers import (
    anthropic_batch,
    conftuner,
    deepconf,
    inspect_ai,
    lm_eval,
    logprobs,
    nemo_skills,
    openai_batch,
    openai_logs,
    predictions,
)
from calib.traces.importers.protocol import Importer
from calib.traces.options import Options

IMPORTERS = {
    "inspect": inspect_ai.IMPORTER,
    "lm-eval": lm_eval.IMPORTER,
    "openai-batch": openai_batch.IMPORTER,
    "anthropic-batch": anthropic_batch.IMPORTER,
    "openai-logs": openai_logs.IMPORTER,
    "nemo-skills": nemo_skills.IMPORTER,
    "conftuner": conftuner.IMPORTER,
    "deepconf": deepconf.IMPORTER,
    "predictions": predictions.IMPORTER,
    "logprobs": logprobs.IMPORTER,
}
IMPORTERS_OF_FORMAT_1 = [conftuner.IMPORTER]


def matching(names: Collection[str], options: Options) -> list[Importer]:
    known = IMPORTERS_OF_FORMAT_1 if options.get("format_1_keys") else IMPORTERS.values()
    return [importer for importer in known if importer.matches(names)]


def default_names(importer: Importer, names: list[str], source: Location) -> dict[str, str]:
    """Ours to theirs."""
    found = {ours: first_column(theirs, names, source) for ours, theirs in importer.names(names).items()}
    return {ours: theirs for ours, theirs in found.items() if theirs}


def imported(importer: Importer, batch: Batch, source: Location, done: int, options: Options) -> Batch:
    """`batch`, which follows `done` records, as rows."""

    def counted() -> Iterator[Record]:
        nonlocal done
        for record in batch.records:
            done += 1
            yield record

    try:
        return RowBatch(list(importer.rows(counted(), source, options))) if importer.rows else batch
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{source}, record {done}: cannot read it as {importer.title}: {cause}.") from None
