"""Questions in, traces out: a target, its drafter and its chat template on one device."""

from collections.abc import Iterator
from dataclasses import asdict

import pyarrow as pa

from calib.engines.protocol import Progress
from calib.engines.seeds import request_seed
from calib.models.chat import REFUSALS
from calib.models.loading import end_tokens, load_model
from calib.questions.query import Query, queries
from calib.sts.decoding import Answer, Decoding, SpeculativeDecoder
from calib.sts.drafters import CausalDrafter, Drafter
from calib.sts.dspark import DSparkDrafter
from calib.sts.pairing import Pair
from calib.sts.prompting import load_chat
from calib.sts.rounds import ROUNDS, TOP_LOG_ODDS
from calib.traces.schema import Status, with_columns


class Speculator:
    def __init__(self, pair: Pair, decoding: Decoding, *, seed: int = 0, dtype: str = "auto") -> None:
        self.pair, self.seed = pair, seed
        self.chat = load_chat(pair)
        target = load_model(pair.target, dtype=dtype)
        drafter: Drafter = (
            DSparkDrafter.load(pair.draft, target)
            if pair.is_dspark
            else CausalDrafter(load_model(pair.draft, dtype=dtype), pair.block_size)
        )
        self.decoder = SpeculativeDecoder(target, drafter, end_tokens(target, self.chat.tokenizer), decoding)

    def __call__(self, rows: pa.Table) -> Iterator[pa.Table]:
        """Each of `rows` with its answer, as soon as that is finished."""
        places, prompts, seeds = [], [], []
        for place, query in enumerate(queries(rows)):
            prompt = self._prompt(query)
            if isinstance(prompt, Status):
                yield self._trace(rows.slice(place, 1), None, prompt)
                continue
            places.append(place)
            prompts.append(prompt)
            seeds.append(request_seed(self.seed, rows["question_id"][place].as_py(), 0))
        for answer in self.decoder.stream(prompts, seeds):
            yield self._trace(rows.slice(places[answer.index], 1), answer, Status.OK)

    def progress(self) -> Progress:
        return self.decoder.progress

    def _prompt(self, query: Query) -> list[int] | Status:
        """Its tokens, or why it cannot be answered."""
        turns = query.turns()
        if not (query and any(turn["content"].strip() for turn in turns)):
            return Status.BAD_ROW
        try:
            prompt = self.chat.encode(turns)
        except REFUSALS:
            return Status.BAD_ROW
        fits = self.pair.fits(len(prompt) + self.decoder.decoding.max_tokens)
        return prompt if fits else Status.PROMPT_TOO_LONG

    def _trace(self, row: pa.Table, answer: Answer | None, status: Status) -> pa.Table:
        return with_columns(
            row,
            response=[answer and self.chat.tokenizer.decode(answer.tokens, skip_special_tokens=True)],
            num_tokens=[answer and len(answer.tokens)],
            finish_reason=[answer and answer.finish_reason],
            status=[status],
            output_ids=pa.array([answer and answer.tokens], pa.list_(pa.int32())),
            rounds=pa.array([answer and [asdict(each) for each in answer.rounds]], ROUNDS),
            top_log_odds=pa.array([answer and answer.top_log_odds], TOP_LOG_ODDS),
        )
