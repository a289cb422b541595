"""Caffemodel and binaryproto files."""

import tracemalloc

import numpy as np
import pytest

from ocl4dnn import Error
from ocl4dnn.model import blob_to_array, limits, read_blob, read_net, read_weights, schema, write_weights
from tests.model.samples import blob, field, layer, legacy_shape, shape

VALUES = np.arange(-3, 3, dtype="<f4").reshape(2, 3) / 4
LEGACY = legacy_shape(1, 1, 2, 3) + field(5, VALUES)

ENCODINGS = {
    "packed": blob(VALUES),
    "shape last": field(5, VALUES) + shape(2, 3),
    "two runs": shape(2, 3) + field(5, VALUES[0]) + field(5, VALUES[1]),
    "unpacked": field(7, field(1, 2) + field(1, 3)) + b"".join(b"\x2d" + value.tobytes() for value in VALUES.flat),
    "double": shape(2, 3) + field(8, VALUES.astype("<f8")),
    "unpacked double": shape(2, 3) + b"".join(b"\x41" + value.tobytes() for value in VALUES.astype("<f8").flat),
    "raw double": shape(2, 3) + field(10, 0) + field(12, VALUES.astype("<f8")),
    "raw float": shape(2, 3) + field(10, 1) + field(12, VALUES),
    "raw half": shape(2, 3) + field(12, VALUES.astype("<f2")) + field(10, 2),
    "with gradients": blob(VALUES) + field(6, VALUES + 1) + field(13, VALUES + 2),
    "with a fork's fields": blob(VALUES) + field(12, 7) + field(10, "text") + field(500, 1),
}


@pytest.mark.parametrize("kind", ENCODINGS)
def test_encodings(kind):
    [stored] = read_weights(layer("fc", ENCODINGS[kind])).layers["fc"]
    np.testing.assert_array_equal(stored.array, VALUES, strict=True)
    assert not stored.legacy
    assert stored.array.flags.carray  # Contiguous, aligned and writable.


@pytest.mark.parametrize(
    "data",
    [
        layer("fc", LEGACY),
        field(2, field(4, "fc") + field(5, 9999) + field(6, LEGACY)),
        field(2, field(2, "bottom") + field(1, field(1, "fc") + field(2, "innerproduct") + field(50, LEGACY))),
    ],
    ids=["V2", "V1", "V0"],
)
def test_legacy_blobs(data):
    [stored] = read_weights(data).layers["fc"]
    np.testing.assert_array_equal(stored.array, VALUES[None, None], strict=True)
    assert stored.legacy


def test_blobs_do_not_overlap():
    sizes = [1, 15, 16, 17, 1000, 0, 3]
    stored = read_weights(layer("fc", *(blob(np.full(size, size)) for size in sizes))).layers["fc"]
    assert [each.array.tolist() for each in stored] == [[size] * size for size in sizes]


def test_only_names_and_blobs_are_read():
    clashes = field(143, b"\x0a\xff") + field(145, 2) + field(146, b"\xff\xff") + field(106, 1)
    data = field(1, "net") + layer("data") + layer("卷积", blob(VALUES), extra=clashes) + field(11, 2) + layer("loss")
    assert list(read_weights(data).layers) == ["卷积"]


def test_names_that_are_not_utf8_match_between_the_files():
    names = ["卷积".encode("gbk"), "池化".encode("gbk")]
    net = read_net(b"".join(b'layer { name: "%s" type: "A" }' % name for name in names))
    weights = read_weights(b"".join(layer(name, blob(VALUES)) for name in names))
    assert [spec.name for spec in net.layers] == list(weights.layers)


def test_the_last_of_a_name_counts():
    weights = read_weights(layer("a", blob(VALUES)) + layer("a", blob(VALUES + 1)) + layer("a") + layer("b", LEGACY))
    np.testing.assert_array_equal(weights.layers["a"][0].array, VALUES + 1)
    assert list(weights.namesakes) == ["a"]
    assert [blobs[0].array[1, 0] for blobs in weights.namesakes["a"]] == [0, 1]


@pytest.mark.parametrize(
    ("encoded", "expected"),
    [
        (shape(2, 4) + field(5, VALUES), r'layer "fc", blob 0: holds 6 values, but its shape \(2, 4\) needs 8'),
        (shape(1 << 40), "holds 0 values"),
        (shape(-2, -3) + field(5, VALUES), "impossible shape"),
        (shape(0, 1 << 62, 1 << 62), "impossible shape"),
        (shape(*[1] * 33) + field(5, VALUES[0, :1]), "limit of 32"),
        (shape(1) + field(5, b"12345"), "damaged"),
        (field(7, b"\x0a\x09"), "damaged"),
        (shape(2, 3) + field(10, 77) + field(12, VALUES), "raw_data_type"),
    ],
)
def test_bad_blobs(encoded, expected):
    with pytest.raises(Error, match=expected):
        read_weights(layer("fc", encoded))


def test_every_cut_inside_a_layer_is_noticed():
    data = field(1, "net") + layer("fc", blob(VALUES), blob(VALUES[0]))
    for size in range(2, len(data)):
        with pytest.raises(Error, match="truncated"):
            read_weights(data[:size])
    with pytest.raises(Error, match="damaged"):
        read_weights(data + bytes(1000))


def test_limits(monkeypatch):
    monkeypatch.setattr(limits, "LAYERS", 2)
    monkeypatch.setattr(limits, "BINARY_FIELDS", 100)
    with pytest.raises(Error, match="limit of 2 layers"):
        read_weights(layer("a") * 3)
    with pytest.raises(Error, match="limit of 100 fields"):
        read_weights(field(5, 1) * 101)


def test_reading_holds_each_weight_once(tmp_path):
    path = tmp_path / "big.caffemodel"
    write_weights(path, "net", [("fc", "InnerProduct", [], [], [np.ones(1 << 20, np.float32)])])
    tracemalloc.start()
    try:
        read_weights(path)
        assert tracemalloc.get_traced_memory()[1] < 1.1 * path.stat().st_size
    finally:
        tracemalloc.stop()


def test_written_files_are_read_by_protobuf_and_by_us(tmp_path):
    blobs = [VALUES.T.astype(np.float64), np.float32(7), np.zeros((0, 3)), np.arange(1000)]
    path = tmp_path / "out.caffemodel"
    write_weights(path, "net", [("in", "Input", [], ["x"], []), ("fc", "InnerProduct", ["x"], ["y"], blobs)])
    net = schema.message_class("NetParameter").FromString(path.read_bytes())
    written = net.layer[1]
    assert (net.name, written.name, written.type) == ("net", "fc", "InnerProduct")
    assert (written.bottom, written.top) == (["x"], ["y"])
    for want, message, stored in zip(blobs, written.blobs, read_weights(path).layers["fc"], strict=True):
        assert (tuple(message.shape.dim), list(message.data)) == (want.shape, want.ravel().tolist())
        np.testing.assert_array_equal(stored.array, want.astype(np.float32), strict=True)


def test_opencv_reads_what_is_written(tmp_path):
    cv2 = pytest.importorskip("cv2")
    if not hasattr(cv2.dnn, "readNetFromCaffe"):
        pytest.skip("needs OpenCV 4")
    (tmp_path / "net").write_text("""input: "x" input_shape { dim: 1 dim: 3 }
        layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc" inner_product_param { num_output: 2 } }""")
    write_weights(tmp_path / "weights", "net", [("fc", "InnerProduct", ["x"], ["fc"], [VALUES, [10, 20]])])
    net = cv2.dnn.readNetFromCaffe(str(tmp_path / "net"), str(tmp_path / "weights"))
    net.setInput(np.ones((1, 3), np.float32))
    np.testing.assert_array_equal(net.forward(), [[8.5, 20.75]])


def test_a_refused_write_keeps_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "out.caffemodel"
    path.write_bytes(b"old")
    monkeypatch.setattr(limits, "WRITTEN_BYTES", 100)
    with pytest.raises(Error, match="2 GiB"):
        write_weights(path, "net", [("fc", "InnerProduct", [], [], [np.ones(100)])])
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_single_blobs():
    np.testing.assert_array_equal(read_blob(LEGACY), VALUES[None, None], strict=True)
    message = schema.message_class("BlobProto")(shape={"dim": [2, 3]}, double_data=VALUES.ravel().tolist())
    np.testing.assert_array_equal(blob_to_array(message), VALUES, strict=True)
    with pytest.raises(Error, match="holds 0 values"):
        read_blob(layer("fc", blob(VALUES)))
