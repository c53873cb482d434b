"""The records to fit on and the sets to judge on, read and checked against each other."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from calib.errors import InputError
from calib.storage import Location
from calib.sts.judgement import MIN_RECORDS
from calib.sts.record_files import group_sets, read_files
from calib.sts.records import Records


def read_sets(
    fitted_files: Sequence[Location], held_out_files: Sequence[Location]
) -> tuple[Records, dict[str, Records]]:
    held_out = group_sets(held_out_files)
    with ThreadPoolExecutor(2) as pool:
        fitted, *sets = pool.map(_read_enough, [fitted_files, *held_out.values()])
    for files, records in zip(held_out.values(), sets, strict=True):
        if set(files) & set(fitted_files) or np.array_equal(records.logits, fitted.logits):
            raise InputError(
                f"--held-out {files[0]} is also fitted on. Name other records, or leave out --held-out to "
                "cross-validate."
            )
        if records.block_size > fitted.block_size:
            raise InputError(
                f"--held-out {files[0]} has blocks of {records.block_size} tokens, and those to fit on have "
                f"{fitted.block_size}. Record both with one drafter and block size."
            )
    return fitted, dict(zip(held_out, sets, strict=True))


def _read_enough(files: Sequence[Location]) -> Records:
    if len(records := read_files(files)) < MIN_RECORDS:
        source = f"{files[0]}{', with the other files,' * (len(files) > 1)}"
        raise InputError(
            f"{source} holds {len(records)} records, and judging a fit takes at least {MIN_RECORDS}. "
            "Record more prompts: a few thousand records suit a fit."
        )
    return records
