"""Results that a release has stored must open in every later one. These are written from docs/batch.md alone."""

import json

import numpy as np
import pytest

from ocl4dnn import Error
from ocl4dnn.batch import read


def write_first_version(folder, version=1):
    job = {"format": "ocl4dnn-batch", "version": version, "pictures": 3, "part_size": 4, "parts": 1}
    (folder / "job.json").write_text(json.dumps({**job, "blobs": ["prob", "boxes"], "unknown": 0}))
    arrays = {
        "names": ["a.jpg", "ü/c.png"],
        "values/prob": np.float32([[0.25, 0.75], [1, 0]]),
        "values/boxes": np.arange(6, dtype=np.float32),
        "shapes/boxes": np.int64([[0, 6], [1, 6]]),
        "skipped": ["b.jpg"],
        "reasons": ["cannot be read"],
        "device": "any",
        "stamp": "0",
        "unknown": 0,
    }
    np.savez(folder / "part-00000000.npz", **arrays)


def test_the_first_version_stays_readable(tmp_path):
    write_first_version(tmp_path)
    got = {name: {blob: array.tolist() for blob, array in blobs.items()} for name, blobs in read(tmp_path)}
    assert got == {
        "a.jpg": {"prob": [0.25, 0.75], "boxes": []},
        "ü/c.png": {"prob": [1, 0], "boxes": [[0, 1, 2, 3, 4, 5]]},
    }


def test_a_later_version_is_refused(tmp_path):
    write_first_version(tmp_path, version=99)
    with pytest.raises(Error, match="version"):
        read(tmp_path)
