"""On a worker, after training: check the adapter and put it in the run folder, and the merged model too."""

from calib.verbal.elicitation import load_elicitation
from rayjobs.training.inputs import read_rows
from rayjobs.training.job import HISTORY, WORKERS, TrainingJob

PROBE_ROWS = 4
MERGE_PROBE_ROWS = 16


def publish(job: TrainingJob) -> None:
    """Whichever of the two is missing."""
    from calib.verbal.export import publish_adapter
    from calib.verbal.merging import publish_merged

    stored, adapter = job.folder / HISTORY, job.folder / "adapter"
    if not stored.exists():
        history = (job.checkpoints / HISTORY).read_json()
        probes = history.pop("probes")
        gap = publish_adapter(job.plan, job.elicitation, probes, job.checkpoints / "adapter", adapter)
        stored.write_json({**history, "workers": (job.checkpoints / WORKERS).read_json(), "reload_gap": gap})
    if not job.is_published:
        rows = [row.tokens for row in read_rows(job).training.spread(MERGE_PROBE_ROWS)]
        as_trained = load_elicitation(job.chat(), str(adapter))
        merged = publish_merged(job.plan, as_trained, rows, adapter, job.folder / "merged")
        stored.write_json({**stored.read_json(), "merged": merged})
