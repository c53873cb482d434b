"""Data sets of the Hugging Face Hub, or folders laid out like one."""

import pyarrow as pa

from calib.errors import InputError

PREFERRED_SPLITS = ("test", "validation", "train")


def read_hub(path: str, config: str | None, split: str | None) -> pa.Table:
    import datasets

    try:
        splits = datasets.load_dataset(path, config)
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        raise InputError(
            f"Cannot load the data set {path}: {error}\nCheck its name (OWNER/NAME or OWNER/NAME:CONFIG) and "
            "the connection to the Hub, or give a question file."
        ) from None
    split = split or next(name for name in (*PREFERRED_SPLITS, *splits) if name in splits)
    if split not in splits:
        raise unknown_split(path, split, list(splits))
    return splits[split].with_format("arrow")[:]


def unknown_split(source: str, split: str, known: list[str]) -> InputError:
    return InputError(f"{source} has no split {split!r}. Choose a --split from: {', '.join(known)}.")
