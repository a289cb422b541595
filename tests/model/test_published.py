"""Files as their authors published them."""

import csv

import pytest

from ocl4dnn import Error
from ocl4dnn.model import read_net, read_weights


def test_published_prototxt_files(shared):
    with open(shared / "prototxt" / "index.tsv") as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    assert rows
    for row in rows:
        path = shared / "prototxt" / row["file"]
        if row["kind"] == "solver" or b": ${" in path.read_bytes():
            with pytest.raises(Error, match="of a solver" if row["kind"] == "solver" else "template"):
                read_net(path)
            continue
        layers = read_net(path).layers
        if row["caffe_loads"] == "yes":
            assert [layer.message().type for layer in layers] == [layer.type for layer in layers]


def test_the_files_of_every_case(shared):
    paths = sorted((shared / "cases").rglob("net.prototxt"))
    assert paths
    for path in paths:
        names = {layer.message().name for layer in read_net(path).layers}
        if (weights := path.with_name("weights.caffemodel")).exists():
            stored = read_weights(weights).layers
            assert not stored or names.intersection(stored), path
