"""Nets whose blobs are not simply one row for each picture."""

import json

import numpy as np
import pytest
from PIL import Image

from ocl4dnn import batch
from tests.batch.support import COPY, noise, one_by_one, run, write_net
from tests.harness import assert_close, input_layer


def layer(kind, param="", bottom="data", top="out"):
    bottoms = " ".join(f'bottom: "{name}"' for name in bottom.split())
    return f'layer {{ name: "{top}" type: "{kind}" {bottoms} top: "{top}" {param} }}\n'


def reshape(*dims, **names):
    return layer("Reshape", f"reshape_param {{ shape {{ {' '.join(f'dim: {size}' for size in dims)} }} }}", **names)


SCALED = layer("Power", "power_param { scale: 0.004 }", top="small")
DETECTOR = (
    SCALED
    + layer("PriorBox", "prior_box_param { min_size: 1 variance: 0.1 }", "data data", "priors")
    + layer("Concat", "", "small small", "twice")
    + layer("Slice", 'top: "rest" slice_param { slice_point: 4 }', "twice", "offsets")
    + layer(
        "DetectionOutput",
        "detection_output_param { num_classes: 2 confidence_threshold: 0.62 nms_param { nms_threshold: 0.5 } }",
        "offsets rest priors",
    )
)
REMEMBERING = (
    SCALED
    + reshape(1, -1, 48, bottom="small", top="steps")
    + layer("Reduction", "reduction_param { axis: 2 }", "steps", "sums")
    + layer("Threshold", "", "sums", "cont")
    + layer("RNN", 'recurrent_param { num_output: 3 weight_filler { type: "gaussian" std: 0.2 } }', "steps cont")
)


def results(net, pictures, tmp_path, capsys, *options):
    code = run(net, pictures, tmp_path / "out", "--batch", 4, "--part-size", 8, "--json", *options)
    out, err = capsys.readouterr()
    assert code == 0, err
    return [blobs["out"] for _, blobs in batch.read(tmp_path / "out")], json.loads(out)["batch"]


@pytest.mark.parametrize(
    ("layers", "shape", "size"),
    [
        (reshape(-1, 16), (3, 16), 4),
        (reshape(-1), (48,), 4),
        (reshape(1, -1), (48,), 1),
        (layer("Reduction"), (), 1),
        (layer("Permute", "permute_param { order: 1 order: 0 }"), (3, 1, 4, 4), 1),
        (layer("Permute", "permute_param { order: 1 order: 0 }", top="t") + reshape(-1, 16, bottom="t"), (3, 16), 1),
        (SCALED + layer("Softmax", "softmax_param { axis: 0 }", "small"), (3, 4, 4), 1),
    ],
    ids=["rows", "flat", "one row", "scalar", "transposed", "interleaved", "mixing"],
)
def test_each_picture_gets_what_it_would_alone(layers, shape, size, pictures, tmp_path, capsys):
    net = write_net(tmp_path, layers)
    got, used = results(net, pictures, tmp_path, capsys)
    assert used == size
    for share, want in zip(got, one_by_one(net, sorted(pictures.iterdir())), strict=True):
        assert_close(share, want["out"].reshape(shape))


def test_a_detector_is_batched_and_gives_each_picture_its_rows(pictures, tmp_path, capsys):
    for index in (1, 8, 9, 10, 11):  # nothing to find in one picture, and in a whole batch
        Image.new("RGB", (4, 4)).save(pictures / f"{index:03}.png")
    net = write_net(tmp_path, DETECTOR)
    got, used = results(net, pictures, tmp_path, capsys)
    assert used == 4 and got[1].shape == got[8].shape == (0, 6) and len({len(rows) for rows in got}) > 2
    for rows, want in zip(got, one_by_one(net, sorted(pictures.iterdir())), strict=True):
        alone = want["out"].reshape(-1, 7)
        assert_close(rows, alone[alone[:, 1] >= 0, 1:])
    with np.load(tmp_path / "out" / "part-00000000.npz") as part:
        assert part["shapes/out"].tolist() == [list(rows.shape) for rows in got[:8]]


def test_a_recurrent_layer_starts_afresh_for_each_picture(pictures, tmp_path, capsys):
    net = write_net(tmp_path, REMEMBERING)
    got, _ = results(net, pictures, tmp_path, capsys)
    first, second = one_by_one(net, [pictures / "005.png"] * 2)
    assert not np.allclose(first["out"], second["out"])
    assert_close(got[5], first["out"][0])


def test_a_batch_size_that_is_written_into_the_net_is_kept(pictures, tmp_path, capsys):
    got, used = results(write_net(tmp_path, reshape(3, 48), (3, 3, 4, 4)), pictures, tmp_path, capsys)
    want = one_by_one(write_net(tmp_path), sorted(pictures.iterdir()))
    assert used == 3
    np.testing.assert_array_equal(got, [blobs["copy"].ravel() for blobs in want])


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        (layer("Reduction", bottom="rows"), "one row for each"),
        (layer("Softmax", "softmax_param { axis: 0 }", "rows"), "mixes them"),
    ],
)
def test_a_fixed_batch_that_cannot_be_divided_is_refused(last, cause, pictures, tmp_path, capsys):
    net = write_net(tmp_path, reshape(3, 48, top="rows") + last, (3, 3, 4, 4))
    assert run(net, pictures, tmp_path / "out") == 2
    assert cause in capsys.readouterr().err


def test_pictures_at_their_own_size(pictures, tmp_path, capsys):
    Image.fromarray(noise(0, 2, 2)).save(pictures / "tiny.png")
    net = write_net(tmp_path, layer("Convolution", "convolution_param { num_output: 1 kernel_size: 3 }") + COPY)
    assert run(net, pictures, tmp_path / "out", "--keep-size") == 1
    assert "skipped tiny.png: the net cannot take 2x2 pixels" in capsys.readouterr().err
    for index, (_, blobs) in enumerate(batch.read(tmp_path / "out")):
        np.testing.assert_array_equal(blobs["copy"], noise(index, 12 + index % 3)[..., ::-1].transpose(2, 0, 1))
        assert blobs["out"].shape == (1, 10 + index % 3, 8)


def test_other_inputs(pictures, tmp_path, capsys):
    others = input_layer("im_info", 1, 3) + input_layer("extra", 1, 3) + layer("Eltwise", bottom="im_info extra")
    net = write_net(tmp_path, others + COPY)
    assert run(net, pictures, tmp_path / "out") == 2
    assert 'the input "extra" needs values' in capsys.readouterr().err
    np.save(tmp_path / "extra.npy", [[100, 200, 300]])
    got, _ = results(net, pictures, tmp_path, capsys, "--keep-size", "--input", f"extra={tmp_path / 'extra.npy'}")
    assert [row.tolist() for row in got[:2]] == [[112, 210, 301], [113, 210, 301]]
