"""What a job's driver pays for its rows, beside a plain Ray Data pipeline of the same work."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import Figure, peak_bytes
from benchmarks.tiny_model import write_tiny_model
from calib.errors import JobError

ROWS = 200_000
CALIB = ("-m", "rayjobs")
PLAIN = """
import sys, ray.data
from calib.grading.grader import Grader
from rayjobs.runtime import connect
from rayjobs.stages.pipeline import quiet

with connect():
    rows = quiet(ray.data.read_parquet(sys.argv[1]))
    rows = rows.map_batches(lambda batch: Grader("exact").grade(batch), batch_format="pyarrow")
    rows.write_parquet(sys.argv[2])
"""


class Cost(NamedTuple):
    cpu_seconds: float  # of the driver
    megabytes: float  # its peak
    bytes_read: int  # by the driver and the input's reader
    bytes_spilled: int


def run() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        yield _first_request(Path(scratch))
        yield from _per_row(Path(scratch))
        yield from _one_gigabyte(Path(scratch))


def _per_row(folder: Path) -> list[Figure]:
    ours, plain = [], []
    for rows in (ROWS, 10 * ROWS):
        pq.write_table(_answers(rows), file := folder / f"{rows}.parquet", row_group_size=50_000)
        ours.append(_cost(*CALIB, "grade", file, "--grader", "exact", "--out", folder / f"ours-{rows}"))
        plain.append(_cost("-c", PLAIN, file, folder / f"plain-{rows}"))
    cpu = [1e6 * (large.cpu_seconds - small.cpu_seconds) / (9 * ROWS) for small, large in (ours, plain)]
    memory = [large.megabytes / small.megabytes for small, large in (ours, plain)]
    return [
        Figure("`grade`: the driver's processor time a row", cpu[0], "µs", cpu[1], True, "at most 3 µs"),
        Figure("its memory at ten times the rows", memory[0], "times", memory[1], True, "at most 1.25 times"),
    ]


def _one_gigabyte(folder: Path) -> Iterator[Figure]:
    """Most of it is a column that is carried along, since a model here could not read a gigabyte."""
    random = np.random.default_rng(0)
    files = {folder / "small.jsonl": 20, folder / "large.jsonl": 10_000}
    for file, rows in files.items():
        with file.open("w") as lines:
            for row in _answers(rows).to_pylist():
                print(json.dumps(row | {"log": random.bytes(50_000).hex()}), file=lines)
    score = ("score", "--model", write_tiny_model(folder / "model"), "--prompt", folder / "prompt.txt")
    (folder / "prompt.txt").write_text("How sure ?")
    for job in (("grade", "--grader", "exact"), score):
        small, large = (
            _cost(*CALIB, *job, file, "--out", folder / f"{job[0]}-{file.stem}") for file in files
        )
        reads = (large.bytes_read - small.bytes_read) / (folder / "large.jsonl").stat().st_size
        yield from [
            Figure(f"`{job[0]}` on 1 GB: the driver's memory", large.megabytes, "MB", target="under 600"),
            Figure("passes over the input", reads, "", target="at most 2"),
            Figure("spilled", large.bytes_spilled / 1e6, "MB", target="0"),
        ]


def _first_request(folder: Path) -> Figure:
    small, large = (_seconds_to_first_request(folder, questions) for questions in (100, 100_000))
    return Figure("first request of 1.6 million samples, against 1,600", large, "s", small, True, "0.5x")


def _seconds_to_first_request(folder: Path, questions: int) -> float:
    asked = threading.Event()

    class Server(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            if b"cups" in self.rfile.read(int(self.headers["Content-Length"])):
                asked.set()
            step = {"token": "4", "logprob": -1.0, "top_logprobs": [{"token": "4", "logprob": -4.0}] * 20}
            choice = {"finish_reason": "stop", "message": {"content": "4"}, "logprobs": {"content": [step]}}
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps({"choices": [choice]}).encode())

    file = folder / f"questions-{questions}.jsonl"
    file.write_text("\n".join(map(json.dumps, _answers(questions).select(["question", "gold"]).to_pylist())))
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        job = ["generate", "--model", "m", "--base-url", f"http://127.0.0.1:{server.server_port}"]
        job += ["--dataset", str(file), "--mode", "reasoning", "--out", f"{file}.run"]
        start = time.perf_counter()
        with subprocess.Popen([sys.executable, *CALIB, *job], stderr=subprocess.DEVNULL) as driver:
            was_asked, seconds = asked.wait(300), time.perf_counter() - start
            driver.terminate()
        server.shutdown()
    if not was_asked:
        raise JobError("generate sent no request.")
    return seconds


def _answers(rows: int) -> pa.Table:
    numbers = range(rows)
    return pa.table(
        {
            "question": [f"Ann has {number} cups . How many ?" for number in numbers],
            "gold": [[str(number)] for number in numbers],
            "response": [str(number + number % 2) for number in numbers],
        }
    )


def _cost(*arguments: object) -> Cost:
    cpu, peak, spilled = 0.0, 0, 0
    read: dict[int, int] = {}
    with tempfile.TemporaryDirectory() as ray_folder, tempfile.TemporaryFile("w+") as log:
        environment = os.environ | {"RAY_TMPDIR": ray_folder}
        driver = psutil.Popen([sys.executable, *map(str, arguments)], env=environment, stdout=log, stderr=log)
        while driver.poll() is None:
            with suppress(psutil.Error, OSError):
                cpu, peak = sum(driver.cpu_times()[:2]), max(peak, peak_bytes(driver))
                readers = (
                    child for child in driver.children(True) if "InputReader" in "".join(child.cmdline())
                )
                read |= {process.pid: process.io_counters().read_chars for process in (driver, *readers)}
                files = Path(ray_folder).glob("*/ray/session_2*/ray_spilled_objects*/*")
                spilled = max(spilled, sum(file.stat().st_size for file in files))
            time.sleep(0.1)
        if driver.returncode:
            log.seek(0)
            raise JobError(f"The job exited with status {driver.returncode}: {log.read()[-2000:]}")
    return Cost(cpu, peak / 1e6, sum(read.values()), spilled)
