"""Files that are missing, or are something else."""

import gzip
import os

import pytest

from ocl4dnn import Error
from ocl4dnn.files.atomic import atomic_write
from ocl4dnn.model import read_blob, read_net, read_weights
from tests.model.samples import NET, field, layer, legacy_shape

each_reader = pytest.mark.parametrize("read", [read_net, read_weights, read_blob])


@each_reader
@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "is empty"),
        (b"\n\n<!DOCTYPE html>\n<html><body>layer { }</body></html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"\x89HDF\r\n\x1a\n" + bytes(50), "HDF5"),
        (b"PK\x03\x04" + bytes(50), "zip"),
        (gzip.compress(NET.encode()), "archive"),
        (b"\x93NUMPY\x01\x00", "NumPy"),
        (b"\xff\xd8\xff\xe0\x00\x10JFIF", "picture"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_kinds_of_file(read, content, expected, tmp_path):
    (tmp_path / "download").write_bytes(content)
    with pytest.raises(Error, match=f"download: .*{expected}"):
        read(tmp_path / "download")


@pytest.mark.parametrize(
    ("read", "content", "expected"),
    [
        (read_net, field(1, "net") + layer("fc"), "swapped"),
        (read_weights, NET.encode(), "swapped"),
        (read_net, b'net: "train.prototxt" base_lr: 0.1 odd_fork_field: 1', 'solver.*"train.prototxt"'),
        (read_net, b'max_iter: 5 net_param { layer { type: "ReLU" } }', "solver"),
        (read_net, b"404: Not Found", ':1: syntax error.*"404"'),
        (read_weights, field(1, 5000) + field(2, "net_iter_5000.caffemodel"), "solver state"),
        (read_weights, legacy_shape(1, 3, 2, 2), "mean image"),
        (read_weights, field(1, 8) + field(2, "pytorch"), "ONNX"),
    ],
)
def test_the_wrong_model_file(read, content, expected):
    with pytest.raises(Error, match=expected):
        read(content)


@each_reader
def test_bad_paths(read, tmp_path):
    (tmp_path / "deploy.prototxt").write_text(NET)
    for source, expected in [
        (tmp_path / "deploy.protoxt", 'no such file; did you mean "deploy.prototxt"'),
        (tmp_path / "absent" / "file", "no such file$"),
        (tmp_path / "deploy.prototxt" / "file", "cannot be read"),
        (tmp_path, "is a folder"),
        ("", "is empty"),
        ("a\0b", "not a valid path"),
        (NET, "as bytes"),
        (3, "not as int"),
    ]:
        with pytest.raises(Error, match=expected):
            read(source)


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs paths for pipes")
def test_a_pipe_is_read():
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "w") as pipe:
            pipe.write(NET)
        assert read_net(f"/dev/fd/{reading}").name == "small"


def test_atomic_write_replaces_whole_files_only(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    path.chmod(0o640)
    (tmp_path / "link").symlink_to(path)
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    with atomic_write(tmp_path / "link") as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o640)
    assert sorted(os.listdir(tmp_path)) == ["file", "link"]


@pytest.mark.parametrize("name", ["absent/file", "."])
def test_atomic_write_names_the_path_that_fails(name, tmp_path):
    with pytest.raises(Error, match=f"{tmp_path.name}.*cannot be written"), atomic_write(tmp_path / name):
        pass
