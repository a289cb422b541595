"""Weights in Caffe's HDF5 layout."""

import numpy as np
import pytest

import ocl4dnn
from ocl4dnn.model import read_weights
from ocl4dnn.model.hdf5 import write_hdf5
from tests.harness import random

h5py = pytest.importorskip("h5py")


def test_layers_come_back_also_with_slashes_in_their_names(tmp_path):
    layers = {"a": [random(2, 3), random(2)], "a/b": [random()], "relu": [], "many": [random(n) for n in range(12)]}
    write_hdf5(tmp_path / "w.h5", layers.items())
    found = read_weights((tmp_path / "w.h5").read_bytes()).layers
    assert found.keys() == layers.keys() - {"relu"}
    for name, blobs in found.items():
        for blob, array in zip(blobs, layers[name], strict=True):
            np.testing.assert_array_equal(blob.array, array, strict=True)


def test_doubles_and_compression_are_read(tmp_path):
    with h5py.File(tmp_path / "w.h5", "w") as file:
        file.create_dataset("data/fc/0", data=[[1.5, 2]], dtype=">f8", compression="gzip")
        file["diff/fc/0"] = [[9.0, 9]]
    [blob] = read_weights(tmp_path / "w.h5").layers["fc"]
    np.testing.assert_array_equal(blob.array, np.float32([[1.5, 2]]), strict=True)


@pytest.mark.parametrize(
    ("fill", "words"),
    [
        (lambda file: file.create_dataset("data", data=[1.0]), "no datasets data/LAYER/0"),
        (lambda file: file.update(data=h5py.ExternalLink("other.h5", "data")), "no datasets"),
        (lambda file: file.create_dataset("data/fc/0", data="text"), '"fc", blob 0: is not an array of numbers'),
        (lambda file: file.create_dataset("data/fc/0", (2,), "f4", external="other"), "inside the file"),
        (lambda file: file.create_dataset("data/fc/0", (1 << 40,), "f4", chunks=(9,)), "never written"),
    ],
)
def test_other_content_is_refused(fill, words, tmp_path):
    with h5py.File(tmp_path / "w.h5", "w") as file:
        fill(file)
    with pytest.raises(ocl4dnn.Error, match=f"w.h5: .*{words}"):
        read_weights(tmp_path / "w.h5")


def test_a_truncated_file_is_refused_and_a_failed_write_changes_nothing(tmp_path):
    write_hdf5(tmp_path / "w.h5", [("fc", [random(50, 50)])])
    content = (tmp_path / "w.h5").read_bytes()
    with pytest.raises(ocl4dnn.Error, match="truncated or damaged"):
        read_weights(content[:-100])
    with pytest.raises(ocl4dnn.Error, match='"fc" is taken twice'):
        write_hdf5(tmp_path / "w.h5", [("fc", [random(1)])] * 2)
    assert (tmp_path / "w.h5").read_bytes() == content
