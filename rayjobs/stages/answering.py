"""The step in which a model writes answers, for `generate`, `correct` and `cascade`."""

from dataclasses import replace

from calib.engines.protocol import EngineConfig
from calib.questions.query import Query
from calib.sampling.answers import Answerer
from calib.sampling.stopping import Stopping
from calib.sampling.verbal import VerbalAnswerer
from rayjobs.settings.base import ClusterSettings
from rayjobs.stages.models import Work, engine_pool, engine_step, rows_per_batch
from rayjobs.stages.step import MOST_BATCHES_PER_SHARD, Step


def answering_step(
    settings: ClusterSettings,
    config: EngineConfig,
    work: Work | Stopping,
    answerer: Answerer | VerbalAnswerer,
    gpus_taken: int,
) -> Step:
    trial = answerer.request(Query("?"))
    longest = trial.sampling.max_tokens + trial.sampling.thinking_tokens * getattr(answerer, "thinks", False)
    name, size = settings.job.capitalize(), rows_per_batch(longest)
    pool = engine_pool(config, settings, gpus_taken=gpus_taken, max_tokens=longest)
    if not isinstance(work, Stopping):
        return engine_step(name, config, pool, work, size, trial=trial)
    # Here a row is a question, which one thread owns until its rule is satisfied.
    step = engine_step(name, config, pool, work.sample, work.in_flight, trial=trial)
    most = max(1, MOST_BATCHES_PER_SHARD * size // work.new_rule().budget)
    return replace(step, batch_rows=1, most_batches_per_shard=most, remaining=work.unsettled)
