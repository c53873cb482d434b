#!/usr/bin/env bash
# Installs calib's libraries, at the versions in requirements.txt, into the virtual environment $1.
# calib itself arrives with each job, so that changing it needs no new nodes or image.
set -euo pipefail
venv=$1
source=$(cd "$(dirname "$0")/.." && pwd)

python3 -m venv "$venv"
python3 - "$source/pyproject.toml" > "$venv/wanted.txt" <<'PYTHON'
import sys, tomllib

project = tomllib.load(open(sys.argv[1], "rb"))["project"]
extras = project["optional-dependencies"]
print(*project["dependencies"], *extras["gpu"], *extras["qlora"], *extras["cloud"], sep="\n")
PYTHON
"$venv/bin/pip" install --no-cache-dir --constraint "$source/requirements.txt" --requirement "$venv/wanted.txt"
