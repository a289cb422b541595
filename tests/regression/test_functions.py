import re

import numpy as np
import pytest

from ocl4dnn import Error, regression
from tests.cli.commands import NETS, SHAPES, ocl4dnn
from tests.conftest import ROOT
from tests.regression.cases import altered_weights


def test_the_manuals_sample_records_a_case_that_finds_a_fault(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nets").symlink_to(NETS)
    exec(re.search(r"(?s)## From Python.*?```python(.*?)```", (ROOT / "docs/regression.md").read_text("utf-8"))[1], {})
    assert regression.check("my_case").first_divergence is None
    weights = altered_weights(tmp_path / "altered.caffemodel")
    result = regression.check("my_case", weights=weights)
    assert not result and not result.passed and result.first_divergence == "conv2"
    assert "the file of the weights differs" in str(result)
    (printed,) = ocl4dnn("check", "my_case", "--weights", weights, "--json", code=1).json["cases"]
    assert printed.keys() == result.as_dict().keys() and printed["changes"] == result.as_dict()["changes"]


def test_nan_is_a_warning(tmp_path):
    with pytest.warns(RuntimeWarning, match="NaN"):
        regression.record(SHAPES, inputs={"data": np.full((1, 3, 32, 32), np.nan)}, out=tmp_path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"inputs": {}}, 'no values for "data"'),
        ({"inputs": {"dat": [1]}}, 'did you mean "data"'),
        ({"inputs": {"data": "text"}}, "real numbers"),
        ({"inputs": {}, "sample": 0}, "1 or more"),
        ({"inputs": {}, "weights": b"bytes"}, "must be paths"),
    ],
)
def test_mistakes_leave_nothing(tmp_path, options, cause):
    with pytest.raises(Error, match=cause):
        regression.record(SHAPES, out=tmp_path / "case", **options)
    assert not list(tmp_path.iterdir())
