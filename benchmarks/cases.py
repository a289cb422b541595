"""Reference cases as things to time: a net with its weights, its inputs, and a check of its results."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

import ocl4dnn
from ocl4dnn.model import write_weights

SHARED_CASES = Path(__file__).resolve().parents[2] / "shared" / "cases"


@dataclass
class Case:
    name: str
    prototxt: Path
    net: ocl4dnn.Net
    """With the case's weights in place."""
    inputs: dict[str, Any]

    def save_weights(self, path: Path) -> None:
        layers = [(layer.name, layer.type, [], [], [blob.data for blob in layer.blobs]) for layer in self.net.layers]
        write_weights(path, self.name, [layer for layer in layers if layer[-1]])


def find_case(name: str, root: Path = SHARED_CASES) -> Path:
    folders = [folder for kind in ("classics", "trained") if (folder := root / kind / name).is_dir()]
    if not folders:
        raise SystemExit(f"there is no case {name} under {root}")
    return folders[0]


def load_case(folder: Path, **options: Any) -> Case:
    """The options are `Net`'s. Weights and inputs that a case does not store are drawn from its seed."""
    description = yaml.safe_load((folder / "case.yaml").read_text(encoding="utf-8"))
    weights = folder / "weights.caffemodel"
    net = ocl4dnn.Net(folder / "net.prototxt", weights if weights.exists() else None, **options)
    random = np.random.RandomState(description.get("seed", 0))
    if (folder / "params.tsv").exists():
        params = net.params
        for row in csv.DictReader((folder / "params.tsv").read_text(encoding="utf-8").splitlines(), delimiter="\t"):
            data = params[row["layer"]][int(row["index"])].data
            data[...] = random.uniform(float(row["low"]), float(row["high"]), data.shape)
    if (folder / "inputs.npz").exists():
        inputs = dict(np.load(folder / "inputs.npz"))
    else:
        inputs = {
            name: spec["values"] if "values" in spec else random.uniform(spec["low"], spec["high"], spec["shape"])
            for name, spec in sorted(description.get("inputs", {}).items())
        }
    return Case(folder.name, folder / "net.prototxt", net, {k: np.array(v, np.float32) for k, v in inputs.items()})


def relative_error(got: Any, want: Any) -> float:
    """The largest difference over the largest expected value, whatever the two shapes."""
    got, want = (np.asarray(array, np.float64).ravel() for array in (got, want))
    if got.size != want.size or not np.isfinite(got).all():
        return float("inf")
    return float(np.abs(got - want).max() / max(np.abs(want).max(), 1e-30))
