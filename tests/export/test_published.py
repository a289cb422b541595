"""The reference cases in ONNX Runtime."""

import numpy as np
import pytest
import yaml

from benchmarks.cases import SHARED_CASES, load_case
from ocl4dnn.regression import differences
from tests.export.support import exported, run

TRAINED = sorted((SHARED_CASES / "trained").glob("*"))
CLASSICS = [SHARED_CASES / "classics" / name for name in ("res10_ssd", "squeezenet_1_1", "hed", "faster_rcnn_zf")]


def errors(folder):
    case, about = load_case(folder), yaml.safe_load((folder / "case.yaml").read_text(encoding="utf-8"))
    expected = dict(np.load(folder / "expected.npz"))
    for name, array in case.inputs.items():
        case.net.blobs[name].reshape(array.shape)
    got = run(exported(case.net, list(expected)), case.inputs)
    for name, want in expected.items():
        values = got.get(name, got.get(f"{name}@last"))
        if sample := about.get("sample", {}).get(name):
            values = values.ravel()[:: sample["step"]]
        if name in about.get("detections", []):
            yield name, differences.detections(values, want, about["tolerance"]).error / about["tolerance"]
        else:
            yield name, differences.elementwise(values, want).error / about["tolerance"]


@pytest.mark.skipif(not TRAINED, reason="the reference cases are not beside the checkout")
@pytest.mark.parametrize("folder", TRAINED + CLASSICS, ids=lambda folder: folder.name)
def test_a_published_net_gives_its_reference_numbers(folder):
    found = dict(errors(folder))
    assert found and max(found.values()) <= 1, found
