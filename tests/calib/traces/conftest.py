import json

import pytest

from calib.storage import Location


@pytest.fixture
def save(tmp_path):
    """Writes text as it is, and rows as JSON Lines."""

    def write(name, content):
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        Location.of(tmp_path / name).write_bytes(text.encode())
        return str(tmp_path / name)

    return write
