"""Who gave a confidence: what the traces record of it, and the short name that users see."""

from collections import defaultdict
from dataclasses import dataclass
from os.path import commonprefix

import pyarrow as pa
import pyarrow.compute as pc

from calib.storage import Location
from calib.traces.schema import Status, with_columns

# Rows have one scorer if they agree in these. The name alone holds only the end of an adapter's path.
SCORER_KEY = ("scorer", "adapter")
WORDING, POLICY = "scorer_wording", "scorer_policy"


@dataclass(frozen=True)
class Scorer:
    adapter: str | None = None
    merged: str | None = None  # the model's folder, if an adapter was merged into it
    model: str | None = None  # where it may not be the one that answered
    prompt: str | None = None  # these three, where the user overrode them
    scale: str | None = None
    readout: str | None = None
    wording: str | None = None  # set if the confidence was parsed from text
    policy: str | None = None  # a policy's id, which covers all that it was fitted on

    def name(self, answering_model: str) -> str:
        if self.policy:
            return f"policy {self.policy}"
        trained = {"merged": self.merged, "adapter": self.adapter}
        parts = [f"{kind} {_run_name(folder)}" for kind, folder in trained.items() if folder] or ["base"]
        if self.model and Location.of(self.model) != Location.of(answering_model):
            parts.append(f"model {self.model}")
        overrides = {"prompt": self.prompt, "scale": self.scale, "readout": self.readout}
        parts += [f"{setting} {value}" for setting, value in overrides.items() if value not in (None, "auto")]
        return ", ".join([*parts, f"{self.wording} text"] if self.wording else parts)

    def attribute(self, rows: pa.Table) -> pa.Table:
        """Record that this scorer gave the rows' `confidence`, and in `status` where it gave none."""
        text = pa.string()
        models = rows["model"].to_pylist() if "model" in rows.column_names else [""] * len(rows)
        names = {model: self.name(model or "") for model in set(models)}
        status = pc.if_else(rows["confidence"].is_valid(), Status.OK.value, Status.NO_CONFIDENCE.value)
        if "status" in rows.column_names:
            before = rows["status"].cast(text).fill_null(Status.OK.value)
            replaceable = pc.is_in(before, pa.array([Status.OK.value, Status.NO_CONFIDENCE.value]))
            status = pc.if_else(replaceable, status, before)
        constants = {"adapter": self.adapter, WORDING: self.wording, POLICY: self.policy}
        return with_columns(
            rows,
            scorer=[names[model] for model in models],
            **{name: pa.repeat(pa.scalar(value, text), len(rows)) for name, value in constants.items()},
            status=status,
        )


def name_scorers(rows: pa.Table) -> pa.Table:
    """`rows` with a `scorer` that alone tells scorers apart: `adapter tuned (seed0)` where names collide."""
    if not set(SCORER_KEY) <= set(rows.column_names):
        return rows
    names, adapters = (rows[column].cast(pa.string()) for column in SCORER_KEY)
    pairs = pa.table([names, adapters], SCORER_KEY).drop_null().group_by(SCORER_KEY).aggregate([])
    folders = defaultdict(list)
    for pair in pairs.to_pylist():
        folders[pair["scorer"]].append(pair["adapter"])
    for name, paths in folders.items():
        if len(paths) > 1:
            for path, part in zip(paths, _differing_parts(paths), strict=True):
                own = pc.and_(pc.equal(names, name), pc.equal(adapters, path)).fill_null(False)
                names = pc.if_else(own, f"{name} ({part})", names)
            rows = with_columns(rows, scorer=names)
    return rows


def wording_of(rows: pa.Table) -> str | None:
    """The form in which the one scorer of these rows wrote its confidence; None if it came from logits."""
    if WORDING in rows.column_names and (recorded := rows[WORDING].drop_null()):
        return recorded[0].as_py()
    # Traces of 0.2.0 have it only in the name.
    name = rows["scorer"][0].as_py() if "scorer" in rows.column_names else None
    return next((form for form in ("percent", "words") if (name or "").endswith(f", {form} text")), None)


def _run_name(source: str) -> str:
    """The folder's name; for the `adapter` or `merged` folder of a run, the run's."""
    folder = Location.of(source)
    return folder.parent.name if folder.name in ("adapter", "merged") else folder.name


def _differing_parts(paths: list[str]) -> list[str]:
    """Each path without the folders that all begin and end with."""
    split = [path.split("/") for path in paths]
    start, end = len(commonprefix(split)), len(commonprefix([parts[::-1] for parts in split]))
    middles = ["/".join(parts[start : len(parts) - end]) for parts in split]
    return [middle or path for middle, path in zip(middles, paths, strict=True)]
