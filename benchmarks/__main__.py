"""`python -m benchmarks [TOPIC...]` runs each topic in a process of its own and prints its figures."""

import importlib
import subprocess
import sys
from pathlib import Path

from benchmarks.measure import show


def topics() -> list[str]:
    files = Path(__file__).parent.glob("[a-z]*.py")
    return sorted(file.stem for file in files if "\ndef run(" in file.read_text())


def main(chosen: list[str]) -> int:
    if unknown := set(chosen) - set(topics()):
        print(f"Unknown topic {', '.join(unknown)}. Choose from: {', '.join(topics())}.", file=sys.stderr)
        return 2
    if len(chosen) == 1:
        show(chosen[0], importlib.import_module(f"benchmarks.{chosen[0]}").run())
        return 0
    return max(subprocess.call([sys.executable, "-m", "benchmarks", topic]) for topic in chosen or topics())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
