"""Which column of a file of traces each of ours is read from."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from calib.errors import InputError
from calib.traces import conversations
from calib.traces.batches import Batch
from calib.traces.columns import IDS, first_column, match_columns, missing_column, usage
from calib.traces.options import Options
from calib.traces.parts import Part
from calib.traces.schema import KEY, SCHEMA
from calib.traces.scorers import SCORER_KEY, WORDING

# Read as ours only where a job needs a column that the file does not have by its own name.
STAND_INS = {
    "question": ("problem", "query", "prompt", "user_input"),
    "response": ("completion", "output", "generation"),
    "gold": ("ground_truth", "expected_answer", "gold_answer", "correct_answer", "target"),
}
ASKED = ("question", "context", "choices", *conversations.COLUMNS)  # all that an id made from text covers
BOOKKEEPING = (*SCORER_KEY, WORDING, "answered_by", "grader", "status", "finish_reason", "error")


class Sources:
    """For one file. JSON rows may leave a column out, so the names that it has seen add up."""

    def __init__(self, part: Part, options: Options, apart: Sequence[str], supplied: Sequence[str]) -> None:
        self.part, self.options, self.supplied = part, options, supplied
        self.required, self.columns = options.get("required", ()), options.get("columns")
        self.asked = [*self.required, *apart, *(self.columns or ())]
        self.names: list[str] = []
        self.defaults: dict[str, str] = {}  # ours to theirs, as the file's format has it
        self.aliases: dict[str, str] = {}  # the same, for columns that go by a common name
        self.chats: set[str] = set()  # the file's columns that hold conversations
        self.ignores_id = options.get("format_1_keys", False)  # or it numbers the rows, not the questions

    def select(self, names: list[str]) -> list[str]:
        """The columns worth decoding, before any has been seen."""
        self.names = names
        return list(dict.fromkeys([*self.matched().values(), *self._maybe_chats().values()]))

    def see(self, batch: Batch) -> None:
        self.names = list(dict.fromkeys([*self.names, *batch.names]))
        for name, found in self._maybe_chats().items():
            if found not in self.chats and conversations.holds_turns(name, batch.sample(found)):
                self.chats.add(found)
        matched = self.matched()
        has_chats = "messages" in matched or "history" in matched
        for name in self.required:
            if name not in [*matched, *KEY, *self.supplied] and not (
                has_chats and name in ("question", "response")
            ):
                raise self.missing(name)

    def missing(self, name: str) -> InputError:
        error = missing_column(name, self.names, self.part.location)
        if name in ("question", "gold") and self._find(IDS):
            return InputError(f"{error} --questions FILE takes it from the questions, by id.")
        return error

    def matched(self) -> dict[str, str]:
        """The columns to read, each mapped to its name in the file."""
        own = dict(self.options.get("rename") or {})
        if self.supplied:
            own = {ours: theirs for ours, theirs in own.items() if ours not in (*self.supplied, "choices")}
        rename = {ours: theirs for ours, theirs in self.defaults.items() if theirs not in own.values()} | own
        rename = self._chat_names(rename) | ({"sample": ""} if self.part.pooled else {}) | rename
        plain = [name for name in self.asked if "*" not in name]
        matched = match_columns(self.names, [*SCHEMA.names, "choices", *plain], rename, self.part.location)
        self.aliases = self._aliases({*matched, *rename, *self.supplied}, rename)
        matched |= self.aliases
        for name in plain:
            # A column of the user's own can be asked for by its name and stand in for one of ours.
            if name not in [*matched, *SCHEMA.names] and (found := self._find([name])):
                matched[name] = found
        if self.columns is None:
            return matched
        needs_text = not matched.keys() >= set(KEY) or "question_id" in self.aliases
        asked = [*KEY, *self.asked, *(ASKED if needs_text else ())]
        if self.chats and (needs_text or {*asked} & {*ASKED, "response"}):
            asked += [*ASKED, "response"]
        return {ours: theirs for ours, theirs in matched.items() if is_among(ours, asked)}

    def usage(self, batch: Batch) -> str:
        default = SCHEMA.names if self.columns is None else ()
        uses = [*KEY, *self.required, *self.options.get("uses", [*self.asked, *default])]
        if {*uses} & {"messages", "question"}:
            uses += ["choices", *(conversations.COLUMNS if self.chats else ())]
        used = {ours: theirs for ours, theirs in self.matched().items() if is_among(ours, uses)}
        unused = [name for name in batch.names if name not in [*used.values(), *BOOKKEEPING]]
        return usage(used, unused, batch)

    def _find(self, candidates: Sequence[str]) -> str | None:
        return first_column(candidates, self.names, self.part.location)

    def _maybe_chats(self) -> dict[str, str]:
        stand_ins = ("question", *STAND_INS["question"], "input")
        candidates = (*conversations.COLUMNS["messages"], *conversations.COLUMNS["history"], *stand_ins)
        wanted = (
            self.columns is None or {*self.asked} & {*ASKED, "response"} or not self._find(["question_id"])
        )
        if not wanted or self.options.get("format_1_keys"):
            return {}
        return {name: found for name in candidates if (found := self._find([name]))}

    def _chat_names(self, rename: Mapping[str, str]) -> dict[str, str]:
        """A column is a conversation by what it holds. One of our names that holds none is set aside."""
        self.chats |= {rename[ours] for ours in conversations.COLUMNS if rename.get(ours)}
        others = [theirs for ours, theirs in rename.items() if ours != "question"]
        chats = {name: found for name, found in self._maybe_chats().items() if found in self.chats}
        chats = {name: found for name, found in chats.items() if found not in others}
        history = [chats.pop(name) for name in conversations.COLUMNS["history"] if name in chats]
        names = {"messages": next(iter(chats.values()), ""), "history": next(iter(history), "")}
        names["system"] = (self.chats and self._find(conversations.COLUMNS["system"])) or ""
        return {ours: theirs for ours, theirs in names.items() if theirs or ours == "messages"}

    def _aliases(self, taken: set[str], rename: Mapping[str, str]) -> dict[str, str]:
        candidates: dict[str, tuple[str, ...]] = {
            "question_id": () if self.ignores_id else IDS,
            "context": (*conversations.PASSAGES, "body"),
            "choices": ("options",),
        }
        candidates |= {name: others for name, others in STAND_INS.items() if name in self.required}
        if self.chats:
            candidates.pop("question", None)
        found = {ours: self._find(others) for ours, others in candidates.items() if ours not in taken}
        return {ours: theirs for ours, theirs in found.items() if theirs and theirs not in rename.values()}


def is_among(name: str, patterns: Sequence[str]) -> bool:
    return name in patterns or any(fnmatchcase(name, pattern) for pattern in patterns if "*" in pattern)
