"""Questions in, traces out: a target, its drafter and its chat template on one device."""

from collections.abc import Iterator
from dataclasses import asdict

import pyarrow as pa

from calib.engines.seeds import request_seed
from calib.models.chat import Chat
from calib.models.loading import end_tokens, load_model, load_tokenizer
from calib.sts.decoding import Answer, Decoding, SpeculativeDecoder
from calib.sts.drafters import CausalDrafter, Drafter
from calib.sts.dspark import DSparkDrafter
from calib.sts.pairing import Pair
from calib.sts.rounds import ROUNDS
from calib.traces.schema import Status, with_columns


class Speculator:
    def __init__(self, pair: Pair, decoding: Decoding, *, seed: int = 0, dtype: str = "auto") -> None:
        self.pair, self.seed = pair, seed
        tokenizer = load_tokenizer(pair.target, trust_remote_code=pair.trust_remote_code)
        # The released drafters were trained on answers without thinking.
        self.chat = Chat(tokenizer, {"enable_thinking": False})
        target = load_model(pair.target, dtype=dtype)
        drafter: Drafter = (
            DSparkDrafter.load(pair.draft, target)
            if pair.is_dspark
            else CausalDrafter(load_model(pair.draft, dtype=dtype), pair.block_size)
        )
        self.decoder = SpeculativeDecoder(target, drafter, end_tokens(target, tokenizer), decoding)

    def __call__(self, rows: pa.Table) -> Iterator[pa.Table]:
        """Each of `rows` with its answer, as soon as that is finished."""
        places, prompts, seeds = [], [], []
        needed = self.decoder.decoding.max_tokens + self.pair.block_size
        for place, row in enumerate(rows.select(["question_id", "question"]).to_pylist()):
            if not (row["question"] or "").strip():
                yield self._trace(rows.slice(place, 1), None, Status.BAD_ROW)
                continue
            prompt = self.chat.encode([{"role": "user", "content": row["question"]}])
            if self.pair.max_length and len(prompt) + needed > self.pair.max_length:
                yield self._trace(rows.slice(place, 1), None, Status.PROMPT_TOO_LONG)
                continue
            places.append(place)
            prompts.append(prompt)
            seeds.append(request_seed(self.seed, row["question_id"], 0))
        for answer in self.decoder.stream(prompts, seeds):
            yield self._trace(rows.slice(places[answer.index], 1), answer, Status.OK)

    def _trace(self, row: pa.Table, answer: Answer | None, status: Status) -> pa.Table:
        return with_columns(
            row,
            response=[answer and self.chat.tokenizer.decode(answer.tokens, skip_special_tokens=True)],
            num_tokens=[answer and len(answer.tokens)],
            finish_reason=[answer and answer.finish_reason],
            status=[status],
            output_ids=pa.array([answer and answer.tokens], pa.list_(pa.int32())),
            rounds=pa.array([answer and [asdict(each) for each in answer.rounds]], ROUNDS),
        )
