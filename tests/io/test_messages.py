from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format

import ocl4dnn
from ocl4dnn import io
from ocl4dnn.proto import caffe_pb2
from tests.harness import random
from tests.models import SHAPES


def test_a_mean_file_in_either_form():
    mean = random(1, 3, 2, 2)
    legacy = caffe_pb2.BlobProto(num=1, channels=3, height=2, width=2, data=mean.ravel().tolist())
    for stored in legacy, io.array_to_blobproto(mean, diff=-mean):
        blob = ocl4dnn.proto.caffe_pb2.BlobProto()
        blob.ParseFromString(stored.SerializeToString())
        np.testing.assert_array_equal(io.blobproto_to_array(blob), mean.astype(np.float64), strict=True)
    np.testing.assert_array_equal(io.blobproto_to_array(blob, return_diff=True), -mean)


@pytest.mark.parametrize("array", [random(2, 3, 4), np.arange(24, dtype=np.uint8).reshape(2, 3, 4)])
def test_datum_round_trip(array):
    datum = io.caffe_pb2.Datum.FromString(io.array_to_datum(array, 7).SerializeToString())
    np.testing.assert_array_equal(io.datum_to_array(datum), array)
    assert (datum.label, bool(datum.data)) == (7, array.dtype == np.uint8)


def test_a_net_edited_as_messages_loads():
    text = text_format.Merge(Path(SHAPES[0]).read_text(), caffe_pb2.NetParameter())
    weights = caffe_pb2.NetParameter.FromString(Path(SHAPES[1]).read_bytes())
    pool = text.layer.add(name="mean", type="Pooling", bottom=["conv1"], top=["mean"], phase=caffe_pb2.TEST)
    pool.pooling_param.pool = caffe_pb2.PoolingParameter.AVE
    pool.pooling_param.global_pooling = True
    net = ocl4dnn.Net(str(text).encode(), weights.SerializeToString())
    stored = next(layer for layer in weights.layer if layer.name == "conv1")
    np.testing.assert_array_equal(io.blobproto_to_array(stored.blobs[0]), net.params["conv1"][0].data)
    assert net.outputs == ["mean", "prob"]
    assert (caffe_pb2.Phase.Name(ocl4dnn.TEST), caffe_pb2.TRAIN) == ("TEST", ocl4dnn.TRAIN)
    assert not hasattr(caffe_pb2, "NoSuchMessage")


def test_published_files_parse_as_messages(shared):
    folders = sorted((shared / "cases" / "trained").iterdir())
    assert folders
    for folder in folders:
        text = text_format.Merge((folder / "net.prototxt").read_text(encoding="utf-8"), caffe_pb2.NetParameter())
        weights = caffe_pb2.NetParameter.FromString((folder / "weights.caffemodel").read_bytes())
        learned = {layer.name for layer in (*weights.layer, *weights.layers) if layer.blobs}
        assert learned & {layer.name for layer in (*text.layer, *text.layers)}, folder


def test_mistakes():
    with pytest.raises(ocl4dnn.Error, match="parse the file first"):
        io.blobproto_to_array("mean.binaryproto")
    with pytest.raises(ocl4dnn.Error, match="holds 1 values"):
        io.blobproto_to_array(caffe_pb2.BlobProto(shape={"dim": [2]}, data=[1]))
    with pytest.raises(ocl4dnn.Error, match="encoded"):
        io.datum_to_array(caffe_pb2.Datum(data=b"\xff\xd8"))


def test_a_list_of_arrays_round_trip():
    arrays = [random(2, 3), random(4)]
    content = io.arraylist_to_blobprotovector_str(arrays)
    for got, want in zip(io.blobprotovector_str_to_arraylist(content), arrays, strict=True):
        np.testing.assert_array_equal(got, want)
    with pytest.raises(ocl4dnn.Error, match="BlobProtoVector"):
        io.blobprotovector_str_to_arraylist(content[:-3])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: io.array_to_datum(random(2, 3)),
        lambda: io.blobproto_to_array(caffe_pb2.BlobProto(shape={"dim": [3]}, data=[1, 2])),
        lambda: io.Transformer({"data": (1, 3, 2, 2)}).set_mean("data", [1, 2]),
    ],
)
def test_what_pycaffe_raises_as_a_value_error_is_one(mistake):
    with pytest.raises(ValueError) as caught:
        mistake()
    assert isinstance(caught.value, ocl4dnn.Error)
