"""How far the outputs of the trained models lie from their references, in each precision.

python -m benchmarks.precision_errors [MODEL ...]
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from benchmarks.cases import SHARED_CASES, load_case, relative_error
from ocl4dnn.engine.stream import PRECISIONS

_LEAST_SCORE = 0.1


def _detection_error(got: Any, want: Any) -> float:
    """The distance from a confident row of the reference to the nearest row found, at its worst."""
    got, want = got.reshape(-1, 7), want.reshape(-1, 7)
    want = want[want[:, 2] > _LEAST_SCORE]
    return float(np.abs(want[:, None] - got).max(axis=2).min(axis=1).max() / np.abs(want[:, 2:]).max())


def output_error(folder: Path, precision: str) -> float:
    description = yaml.safe_load((folder / "case.yaml").read_text(encoding="utf-8"))
    case = load_case(folder, precision=precision)
    outputs = case.net.forward(**case.inputs)
    errors = []
    for name, want in np.load(folder / "expected.npz").items():
        if name in description.get("detections", ()):
            errors.append(_detection_error(outputs[name], want))
        elif name in outputs:
            step = description.get("sample", {}).get(name, {}).get("step", 1)
            errors.append(relative_error(outputs[name].ravel()[::step], want))
    return max(errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help="names of trained cases; all by default")
    parser.add_argument("--cases", type=Path, default=SHARED_CASES)
    options = parser.parse_args()
    folders = [
        path for path in sorted((options.cases / "trained").iterdir()) if path.name in (options.models or [path.name])
    ]
    print(f"| Model | {' | '.join(PRECISIONS)} |\n|{' --- |' * (len(PRECISIONS) + 1)}")
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        rows = {folder.name: [pool.submit(output_error, folder, name) for name in PRECISIONS] for folder in folders}
        for name, errors in rows.items():
            print(f"| {name} | {' | '.join(f'{error.result():.1e}' for error in errors)} |", flush=True)


if __name__ == "__main__":
    main()
