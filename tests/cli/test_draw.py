import numpy as np
import pytest
from PIL import Image

from ocl4dnn.inspection import maps
from tests.cli.commands import SHAPES, STAR, layer, ocl4dnn, refusal, write_array, write_net
from tests.harness import input_layer


def drawn(folder, net, *options):
    result = ocl4dnn("run", net, "--draw", folder / "drawn.png", *options)
    return np.asarray(Image.open(folder / "drawn.png")).astype(int), result


def test_an_image_to_image_net_has_its_preprocessing_undone(tmp_path):
    net = write_net(tmp_path, input_layer("x", 1, 3, 128, 128), layer("y", "Split", "x"))
    picture, _ = drawn(tmp_path, net, "--input", STAR, "--mean", "104,117,123", "--scale", "1/255")
    np.testing.assert_array_equal(picture, Image.open(STAR).convert("RGB"))


def test_a_segmentation_is_coloured_by_class(tmp_path):
    halves = np.zeros((8, 8, 3), np.uint8)
    halves[:, :4, 0] = halves[:, 4:, 1] = 255
    Image.fromarray(halves).save(tmp_path / "halves.png")
    net = write_net(tmp_path, input_layer("x", 1, 3, 8, 8), layer("y", "Softmax", "x"))
    picture, _ = drawn(tmp_path, net, "--input", tmp_path / "halves.png")
    left, right = picture[:400, :200], picture[:400, 200:400]
    assert (left == left[0, 0]).all() and (right == right[0, 0]).all() and abs(left[0, 0] - right[0, 0]).max() > 60


def test_a_detector_gets_its_boxes(tmp_path):
    settings = "num_classes: 2 nms_param { nms_threshold: 0.5 } code_type: CORNER keep_top_k: 5"
    inputs = [input_layer("loc", 1, 8), input_layer("conf", 1, 4), input_layer("prior", 1, 2, 8)]
    net = write_net(
        tmp_path,
        *inputs,
        layer("y", "DetectionOutput", "loc conf prior", extra=f"detection_output_param {{ {settings} }}"),
    )
    (tmp_path / "model.labels").write_text("background\n<b>cat\n")
    priors = [[[0.25, 0.5, 0.75, 1, 0, 0, 0.2, 0.2], [0.1] * 8]]
    np.savez(tmp_path / "in.npz", loc=np.zeros((1, 8)), conf=[[0.1, 0.9, 0.7, 0.3]], prior=priors)
    picture, result = drawn(tmp_path, net, "--input", tmp_path / "in.npz")
    assert result.row("0") == ["0", "<b>cat", "0.900", "0.250", "0.500", "0.750", "1.000"]
    rows, columns = np.nonzero((picture != 255).any(axis=2))
    assert (columns.min(), columns.max(), rows.max()) == (99, 299, 399) and 170 < rows.min() < 200
    (tmp_path / "model.labels").write_text("cat\n")
    assert 'names 1 class, but "y" has 2; if class 0 is the background' in refusal("run", net)
    (tmp_path / "model.labels").write_text('item { name: "cat" label: 1 }')
    assert ocl4dnn("run", net, "--input", tmp_path / "in.npz").row("0")[1] == "cat"


@pytest.mark.parametrize(("kind", "extra"), [("Softmax", ""), ("ArgMax", "argmax_param { axis: 1 }")])
def test_a_legend_needs_a_name_for_each_class(tmp_path, kind, extra):
    net = write_net(tmp_path, input_layer("x", 1, 3, 8, 8), layer("y", kind, "x", extra=extra))
    (tmp_path / "model.labels").write_text("cat\ndog\n")
    assert 'names 2 classes, but "y" has 3' in refusal("run", net, "--draw", tmp_path / "drawn.png")
    (tmp_path / "model.labels").write_text("background\ncat\ndog\n")
    drawn(tmp_path, net)


def test_a_classifier_and_a_blob(tmp_path):
    picture, _ = drawn(tmp_path, SHAPES, "--input", STAR)
    np.testing.assert_array_equal(picture[:384:3, :384:3], Image.open(STAR).convert("RGB"))
    grid, _ = drawn(tmp_path, SHAPES, "--input", STAR, "--blob", "conv1")
    assert grid.shape[1] > 4 * 28 * 8 and len(np.unique(grid.reshape(-1, 3), axis=0)) > 50


@pytest.mark.parametrize("shape", [(), (1,), (700,), (3, 1000), (1, 50, 1, 1), (2, 3, 1, 4), (1, 2, 3, 4, 5)])
@pytest.mark.filterwarnings("error")
def test_any_blob_can_be_drawn(tmp_path, shape):
    values = np.full(shape, np.nan)
    picture, _ = drawn(
        tmp_path, write_net(tmp_path, input_layer("x", 1)), "--input", f"x={write_array(tmp_path, values)}"
    )
    assert (picture == (0, 220, 90)).all(axis=2).any()


def test_a_single_element_survives_shrinking():
    planes = np.zeros((1, 1000, 1000))
    planes[0, 501, 333] = 1
    assert maps.ERROR[-1] in [colour for _, colour in maps.grid(planes, 0, 1, maps.ERROR, 100).getcolors()]
