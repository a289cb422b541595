import numpy as np

from ocl4dnn.executor.wiring import Graph
from ocl4dnn.inspection.seeding import complete_shapes, seeded_values
from ocl4dnn.model import read_net
from tests.cli.commands import layer
from tests.harness import input_layer


def seeded(*layers, **chosen):
    graph = Graph(read_net("".join(layers).encode()))
    shapes = complete_shapes(graph, chosen)
    return {name: values for name, (values, _) in seeded_values(graph, shapes, list(shapes), 0).items()}


def test_regions_lie_in_the_picture():
    pool = layer("y", "ROIPooling", "x b", extra="roi_pooling_param { pooled_h: 2 pooled_w: 2 spatial_scale: 0.25 }")
    rois = seeded(input_layer("x", 2, 1, 10, 30), input_layer("a", 50, 5), layer("b", "Split", "a"), pool)["a"]
    assert set(rois[:, 0]) == {0, 1} and (rois[:, 1:3] <= rois[:, 3:]).all()
    assert rois.min() >= 0 and 60 < rois[:, 3].max() < 120 and 20 < rois[:, 4].max() < 40


def test_im_info_holds_the_size_that_is_fed():
    convolutions = [
        layer(name, "Convolution", "x", extra=f"convolution_param {{ num_output: {count} kernel_size: 16 stride: 16 }}")
        for name, count in (("scores", 18), ("deltas", 36))
    ]
    python = 'python_param { module: "rpn.proposal_layer" layer: "ProposalLayer" param_str: "feat_stride: 16" }'
    proposal = layer("rois", "Python", "scores deltas im_info", extra=python)
    values = seeded(
        input_layer("x", 1, 3, 32, 32), input_layer("im_info", 1, 3), *convolutions, proposal, x=(1, 3, 50, 70)
    )
    assert values["im_info"].tolist() == [[50, 70, 1]]


def test_words_and_continuation_marks():
    embed = layer("e", "Embed", "words", extra="embed_param { input_dim: 5 num_output: 2 }")
    lstm = layer("h", "LSTM", "e cont", extra="recurrent_param { num_output: 2 }")
    values = seeded(input_layer("words", 3, 40), input_layer("cont", 3, 40), embed, lstm)
    assert set(values["words"].ravel()) == set(range(5))
    np.testing.assert_array_equal(values["cont"], np.repeat([[0], [1], [1]], 40, axis=1))


def test_labels_follow_the_batch_and_the_class_count():
    data = layer("data", "Data", "", "x label", "data_param { batch_size: 100 }")
    labels = seeded(data, layer("loss", "SoftmaxWithLoss", "x label"), x=(60, 3))["label"]
    assert labels.shape == (60,) and set(labels) == {0, 1, 2}
