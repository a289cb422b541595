import numpy as np
import pytest

import ocl4dnn
from tests.harness import assert_close, random, sweep
from tests.layers.helpers import assert_refused, layer_of, net_of, whole_numbers

SCORES, LABELS = random(3, 4, 5, low=-3, high=3), whole_numbers(3, 5, below=4)
EXACT = SCORES.astype(np.float64)
PROBABILITIES = np.exp(EXACT) / np.exp(EXACT).sum(1, keepdims=True)
SURPRISE = -np.log(np.take_along_axis(PROBABILITIES, LABELS[:, None].astype(int), 1)[:, 0])
KEPT = SURPRISE[LABELS != 1]


def check(kind, settings, bottom, *want):
    sweep(layer_of(kind, settings, len(want)), bottom, [np.asarray(top) for top in want], hardware=())


@pytest.mark.parametrize(
    ("settings", "want"),
    [
        ("", SURPRISE.mean()),
        ("ignore_label: 1", KEPT.mean()),
        ("ignore_label: 1 normalization: FULL", KEPT.sum() / 15),
        ("ignore_label: 1 normalize: false", KEPT.sum() / 3),
        ("normalization: NONE normalize: true", SURPRISE.sum()),
        ("normalization: PRE_FIXED pre_fixed_normalizer: 8", SURPRISE.sum() / 8),
        ("weight_by_label_freqs: true class_weighting: [1, 2, 3, 4]", (SURPRISE * (LABELS + 1)).mean()),
    ],
)
def test_softmax_loss(settings, want):
    check("SoftmaxWithLoss", f"loss_param {{ {settings} }}", [SCORES, LABELS], want, PROBABILITIES)


def test_labels_out_of_range_must_be_the_ignored_one():
    labels = np.full_like(LABELS, 255)
    assert layer_of("SoftmaxWithLoss", "loss_param { ignore_label: 255 }")(SCORES, labels) == 0
    with pytest.raises(ocl4dnn.Error, match=r"label 255 .* range 0 to 3"):
        layer_of("SoftmaxWithLoss")(SCORES, labels)


def test_a_loss_need_not_name_its_top():
    assert net_of("EuclideanLoss", "", [(2, 3), (2, 3)], tops=0).forward() == {}


def test_infogain_loss():
    matrix = random(4, 4, low=0)
    want = -np.einsum("nic,nci", matrix[LABELS.astype(int)], np.log(PROBABILITIES)) / 15
    check("InfogainLoss", "", [SCORES, LABELS, matrix], want)


def test_sigmoid_cross_entropy_loss():
    targets = whole_numbers(3, 4, 5, below=3) - 1
    losses = (np.logaddexp(0, 40 * EXACT) - 40 * EXACT * targets)[targets >= 0]
    check("SigmoidCrossEntropyLoss", "loss_param { ignore_label: -1 }", [40 * SCORES, targets], losses.sum() / 3)


def test_euclidean_loss():
    other = random(3, 20)
    check("EuclideanLoss", "", [SCORES, other], ((EXACT.reshape(3, 20) - other) ** 2).sum() / 6)


def test_multinomial_logistic_loss():
    check("MultinomialLogisticLoss", "", [np.float32(PROBABILITIES[..., 0]), LABELS[:, 0]], SURPRISE[:, 0].mean())


@pytest.mark.parametrize("power", [1, 2])
def test_hinge_loss(power):
    labels = np.float32([19, 0, 7])
    margins = np.maximum(0, 1 + EXACT.reshape(3, 20) * np.where(np.arange(20) == labels[:, None], -1, 1))
    check("HingeLoss", f"hinge_loss_param {{ norm: L{power} }}", [SCORES, labels], (margins**power).sum() / 3)


@pytest.mark.parametrize("legacy", [False, True])
def test_contrastive_loss(legacy):
    a, b, similar = random(20, 6), random(20, 6, seed=1), whole_numbers(20, below=2)
    distances = np.linalg.norm(a.astype(np.float64) - b, axis=1)
    apart = np.maximum(2.5 - distances**2, 0) if legacy else np.maximum(2.5 - distances, 0) ** 2
    settings = f"contrastive_loss_param {{ margin: 2.5 legacy_version: {int(legacy)} }}"
    check("ContrastiveLoss", settings, [a, b, similar], np.where(similar, distances**2, apart).mean() / 2)


def test_accuracy_with_ties_and_for_each_class():
    scores, labels = whole_numbers(6, 4, 5, below=3), whole_numbers(6, 5, below=4)
    hits = (np.argsort(scores, 1, kind="stable")[:, -2:] == labels[:, None]).any(1)
    by_class = [0 if label == 1 else hits[labels == label].mean() for label in range(4)]
    settings = "accuracy_param { top_k: 2 ignore_label: 1 }"
    check("Accuracy", settings, [scores, labels], hits[labels != 1].mean(), by_class)


def test_accuracy_of_nothing_is_zero():
    assert_close(layer_of("Accuracy", "accuracy_param { top_k: 2 ignore_label: 1 }")(SCORES, np.ones_like(LABELS)), 0.0)


@pytest.mark.parametrize(
    ("kind", "settings", "shapes", "message"),
    [
        ("SoftmaxWithLoss", "", [(3, 4), (3, 4)], "need 3 label.* 3x4"),
        ("SoftmaxWithLoss", "", [(3, 4), (2,)], "equally many items"),
        ("SoftmaxWithLoss", "loss_param { weight_by_label_freqs: true }", [(3, 4), (3,)], "each of 4 classes, not 0"),
        ("SigmoidCrossEntropyLoss", "loss_param { weight_by_label_freqs: true }", [(3, 4)] * 2, "only by"),
        ("InfogainLoss", 'infogain_loss_param { source: "h" }', [(3, 4), (3,)], "4x4 infogain matrix"),
        ("EuclideanLoss", "", [(3, 4), (3, 5)], "3x4 and 3x5"),
        ("HingeLoss", "", [(3, 4), (3, 2)], "need 3 label"),
        ("ContrastiveLoss", "", [(3, 4), (3, 4), (2,)], "each of 3 pairs"),
        ("Accuracy", "accuracy_param { top_k: 5 }", [(3, 4), (3,)], "classes, 4, not 5"),
    ],
)
def test_refused(kind, settings, shapes, message):
    assert_refused(kind, settings, shapes, message)
