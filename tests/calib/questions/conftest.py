import json

import pytest

from calib.questions.loading import load_questions


@pytest.fixture
def load(tmp_path):
    def from_rows(*rows, **options):
        (tmp_path / "set.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return load_questions(str(tmp_path / "set.jsonl"), **options)

    return from_rows
