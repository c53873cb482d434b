"""The default loss against the paper's, over several seeds, on answers that `calib generate` has graded.

    python -m benchmarks.losses TRAIN TEST OUT [--losses anchored brier] [--seeds 0 1 2] [--model M]

Each run is `calib train`'s loop with its default settings, and takes minutes, so this is not among the topics
of `python -m benchmarks`. Finished runs are kept in OUT, and several processes may fill it side by side.
"""

import argparse
from pathlib import Path

import numpy as np

from calib.models.chat import Chat
from calib.models.loading import load_tokenizer
from calib.storage import Location
from calib.verbal.answers import read_answers
from calib.verbal.dataset import encode_answers, measure, split_answers
from calib.verbal.elicitation import load_elicitation
from calib.verbal.plan import TrainingPlan
from calib.verbal.trainer import Trainer
from calib.verbal.zero import single_worker

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def train_and_test(plan: TrainingPlan, train: str, test: str, out: Location) -> None:
    chat = Chat(load_tokenizer(plan.model))
    elicitation = load_elicitation(chat)
    training = split_answers(
        encode_answers(read_answers([train]), chat, elicitation), seed=plan.seed
    ).training
    testing = split_answers(encode_answers(read_answers([test]), chat, elicitation), validation=0).training
    trainer = Trainer(plan, elicitation.scale, training)
    while trainer.steps_done < trainer.total_steps:
        print(trainer.step(), flush=True)
    trainer.export(Path((out / "adapter").path))
    elicitation.save(out / "adapter")
    columns = trainer.read(testing)
    (out / "test.json").write_json({**columns, "correct": [row.correct for row in testing]})
    (out / "metrics.json").write_json(measure(testing, columns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("train", "test", "out"):
        parser.add_argument(name)
    parser.add_argument("--losses", nargs="+", default=[TrainingPlan.loss, "brier"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--lora-targets", nargs="+", default=TrainingPlan.lora_targets)
    arguments = parser.parse_args()
    for loss in arguments.losses:
        runs = {seed: Location.of(arguments.out) / f"{loss}-{seed}" for seed in arguments.seeds}
        for seed, out in runs.items():
            if not (out / "metrics.json").exists():
                plan = TrainingPlan(
                    arguments.model, loss=loss, seed=seed, lora_targets=tuple(arguments.lora_targets)
                )
                train_and_test(plan, arguments.train, arguments.test, out)
        results = [(out / "metrics.json").read_json() for out in runs.values()]
        for name in results[0]:
            values = [result[name] for result in results]
            print(f"{loss} {name}: {np.mean(values):.3f} (seeds: {', '.join(f'{v:.3f}' for v in values)})")


if __name__ == "__main__":
    with single_worker():
        main()
