import numpy as np
import pytest

from calib.errors import InputError
from calib.storage import Location
from calib.sts.calibration import Calibration, cut_lengths, load_calibration


def test_both_kinds_of_file_load(tmp_path):
    folder, fitted = Location.of(tmp_path), Calibration(np.array([0.5, 2.0]), np.array([1.0, -1.0]))
    (folder / "calibration.json").write_json({"temperatures": [2, 0.5], "dataset": "theirs"})
    (folder / "bias.json").write_json(fitted.as_bias_file())
    assert load_calibration(str(folder), 2).scales.tolist() == [0.5, 2]
    assert load_calibration(str(folder / "bias.json"), 2).biases.tolist() == [1, -1]
    assert "temperatures" not in fitted.as_bias_file()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"temperatures": [1, 1, 1]}', "has 3 temperatures, but the drafter's blocks have 2"),
        ('{"temperatures": [1, 0]}', "must be above 0"),
        ('{"temperatures": [1, NaN]}', "finite numbers"),
        ('{"biases": [0, 0]}', "needs `scales`"),
        ("[1, 1]", "needs `temperatures`"),
        ("{", "not valid JSON"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, content, message):
    (tmp_path / "file.json").write_text(content)
    with pytest.raises(InputError, match=message):
        load_calibration(str(tmp_path / "file.json"), 2)


def test_a_block_is_cut_before_its_first_doubt():
    confidence = np.array([[0.9, 0.1, 0.9], [0.5, 0.9, 0.9], [0.1, 0.5, 0.9]]).T
    assert cut_lengths(confidence, 0.5).tolist() == [1, 3, 0]
