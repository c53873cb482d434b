import json
import subprocess
import sys

import numpy as np
import pytest

from calib.errors import InputError
from calib.storage import Location


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    file = Location.of(tmp_path / "deep" / "file")
    file.write_bytes(b"old")
    with pytest.raises(RuntimeError), file.create() as stream:
        stream.write(b"half")
        raise RuntimeError
    assert file.read_bytes() == b"old"
    assert file.parent.files(hidden=True) == [file]


def test_json_is_strict(tmp_path):
    Location.of(tmp_path / "a.json").write_json(
        {"a": np.array([1.0, np.nan]), "b": (np.int64(2), float("inf"))}
    )
    assert json.loads((tmp_path / "a.json").read_text()) == {"a": [1.0, None], "b": [2, None]}


def test_folders_are_copied_whole(tmp_path):
    source, target = Location.of(tmp_path / "with space #1"), Location.of(tmp_path / "copy")
    (source / "sub/a.gz").write_bytes(b"not compressed")
    source.copy_to(target)
    assert (tmp_path / "copy/sub/a.gz").read_bytes() == b"not compressed"


def test_unreadable_sources_are_named(tmp_path):
    with pytest.raises(InputError, match="absent"):
        Location.of(tmp_path / "absent").read_text()
    with pytest.raises(InputError, match="s3:// or gs://"):
        Location.of("carrier-pigeon://loft/a").exists()


def test_deeply_nested_json_is_named(tmp_path):
    (tmp_path / "deep.json").write_text("[" * 100_000)
    with pytest.raises(InputError, match=r"deep\.json is nested too deeply"):
        Location.of(tmp_path / "deep.json").read_json()


def test_a_move_makes_its_folder_and_needs_its_source(tmp_path):
    source, target = Location.of(tmp_path / "a"), Location.of(tmp_path / "new/b")
    source.write_bytes(b"piece")
    source.move_to(target)
    assert (source.exists(), target.read_bytes()) == (False, b"piece")
    with pytest.raises(FileNotFoundError):
        source.move_to(target)


def test_no_module_of_calib_imports_ray():
    program = (
        "import calib, importlib, pkgutil, sys\n"
        "for found in pkgutil.walk_packages(calib.__path__, 'calib.'): importlib.import_module(found.name)\n"
        "assert 'calib.engines.vllm' in sys.modules\n"
        "assert not {'ray', 'rayjobs'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*/x.pt", ["a/x.pt"]),
        ("**/x.pt", ["a/b/x.pt", "a/x.pt", "x.pt"]),
        ("?.pt", ["x.pt"]),
        ("[1].pt", ["[1].pt"]),
        ("none/*", []),
    ],
)
def test_patterns_match_a_level_at_a_time_and_skip_hidden_names(tmp_path, pattern, expected):
    root = Location.of(tmp_path)
    for name in ("x.pt", "[1].pt", "a/x.pt", "a/b/x.pt", ".hidden/x.pt"):
        (root / name).write_bytes(b"")
    assert (root / pattern).matches() == [root / name for name in expected]
