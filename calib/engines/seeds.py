"""Seeds that do not depend on workers, batches or the order of work."""

from hashlib import blake2b


def request_seed(seed: int, question_id: str, sample: int) -> int:
    digest = blake2b(f"{seed}/{question_id}/{sample}".encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1  # servers take a signed 64-bit integer
