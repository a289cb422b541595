"""The layers of FlowNet2, DeconvNet, RCF, MS-CNN, caffe_ocr, TextBoxes and FaceBoxes, against float64 references."""

import itertools

import numpy as np
import pytest

import ocl4dnn
from tests.harness import assert_close, input_layer, make_net, random, set_params, sweep
from tests.layers.helpers import assert_refused, layer_of, net_of, plain
from tests.models import SSD, layer
from tests.ops.convolutions import reference as convolve

X = random(2, 5, 6, 7)


def test_correlation_on_every_candidate():
    first, second = random(2, 19, 5, 6), random(2, 19, 5, 6, seed=1)
    a, b = (np.pad(x.astype(float), [(0, 0), (0, 0), (3, 3), (3, 3)]) for x in (first, second))
    want = np.zeros((2, 9, 5, 6))
    for (index, (down, right)), y, x in itertools.product(
        enumerate(itertools.product((-2, 0, 2), repeat=2)), range(5), range(6)
    ):
        patch = a[..., y + 2 : y + 5, x + 2 : x + 5]
        want[:, index, y, x] = (patch * b[..., y + 2 + down :, x + 2 + right :][..., :3, :3]).mean(axis=(1, 2, 3))
    settings = "correlation_param { kernel_size: 3 max_displacement: 2 pad: 3 stride_2: 2 }"
    sweep(layer_of("Correlation", settings), [first, second], want)


def test_a_flow_that_leaves_the_image_gives_the_fill_value():
    flow = np.zeros((2, 2, 6, 7), np.float32)
    flow[:, 0] = 2
    want = np.concatenate([X[..., 2:], np.full((2, 5, 6, 2), np.nan)], axis=3)
    sweep(layer_of("FlowWarp", "flow_warp_param { fill_value: NOT_A_NUMBER }"), [X, flow], want)


def test_the_forks_resampling_lines_up_edges_and_smooths():
    ramp = np.broadcast_to(np.arange(8, dtype=np.float32), (1, 1, 8, 8))
    halved = layer_of("Resample", "resample_param { height: 4 width: 4 }")(ramp)
    assert_close(halved[0, 0, 0], [1.25 / 1.75, 2.5, 4.5, 7 - 1.25 / 1.75])


def test_channel_norm_and_the_mean_of_data_augmentation():
    sweep(layer_of("ChannelNorm"), X, np.linalg.norm(X.astype(float), axis=1, keepdims=True))
    own_mean = layer_of("DataAugmentation", "augmentation_param { recompute_mean: 1000 mean_per_pixel: false }")
    sweep(own_mean, X, X - X.astype(float).mean(axis=(0, 2, 3), keepdims=True))
    stated = layer_of("DataAugmentation", "augmentation_param { mean: [1, 2, 3] mean_per_pixel: false }")
    sweep(stated, X[:, :3].copy(), X[:, :3] - np.reshape([1.0, 2, 3], (3, 1, 1)))


@pytest.mark.parametrize("method", ["TILE", "AVE", "MAX"])
def test_unpooling_without_a_mask(method):
    x, want = X[..., :3, :3].copy(), np.zeros((2, 5, 6, 6))
    for row, column in itertools.product(range(3), repeat=2):
        window = want[..., 2 * row :, 2 * column :][..., : 1 if method == "MAX" else 3, : 1 if method == "MAX" else 3]
        window += x[..., row, column, None, None] / (window[0, 0].size if method == "AVE" else 1)
    sweep(
        layer_of("Unpooling", f"unpooling_param {{ unpool: {method} kernel_size: 3 stride: 2 unpool_size: 6 }}"),
        x,
        want,
    )


def test_deconvnets_legacy_layers_return_each_maximum_to_its_place():
    text = """input: "x" input_dim: [2, 5, 6, 6]
        layers { name: "p" type: POOLING bottom: "x" top: "p" top: "mask" pooling_param { kernel_size: 2 stride: 2 } }
        layers { name: "bn" type: BN bottom: "p" top: "p" blobs_lr: 1
                 bn_param { scale_filler { value: 2 } shift_filler { value: 0 } bn_mode: INFERENCE } }
        layers { name: "u" type: UNPOOLING bottom: "p" bottom: "mask" top: "u"
                 unpooling_param { unpool: MAX kernel_size: 2 stride: 2 unpool_size: 6 } }"""
    x = X[..., :6]
    largest = x.reshape(2, 5, 3, 2, 3, 2).max(axis=(3, 5)).repeat(2, 2).repeat(2, 3)
    assert_close(make_net(text).forward(x=x)["u"], np.where(x == largest, 2 * x, 0))


@pytest.mark.parametrize("bottleneck", [False, True])
def test_dense_block(bottleneck):
    block = layer_of("DenseBlock", f"denseblock_param {{ numTransition: 2 growthRate: 3 use_BC: {bottleneck} }}")
    blobs = set_params(block, [X])
    for index in (8, 9, -3, -2, -1):  # variances and their factor
        blobs[index] = block.blobs[index].data[...] = 1 + abs(blobs[index])

    def step(x, filters, norm):
        scale, shift, mean, variance = blobs[norm::2][:4]
        x = np.maximum((x - mean / blobs[-1]) / np.sqrt(variance / blobs[-1] + 1e-5) * scale + shift, 0)
        pad = (filters.shape[2] // 2,) * 2
        return convolve(x, filters[..., ::-1, ::-1], np.zeros(len(filters)), (1, 1), pad, (1, 1), 1, False)

    want = X.astype(float)
    for index in range(2):
        new = step(want, blobs[10 * bottleneck + index], 2 + index)
        want = np.concatenate([want, step(new, blobs[index], 12 + index) if bottleneck else new], axis=1)
    sweep(plain(block), X, want)


def test_box_output():
    cells, boxes = random(1, 7, 5, 6), []
    for y, x in itertools.product(range(5), range(6)):
        background, *scores, across, down, wider, taller = cells[0, :, y, x].astype(float)
        size = np.exp(np.clip([wider, taller], -np.log(2), np.log(2))) * (20, 12)
        near = np.maximum(np.clip([across, down], -0.5, 0.5) * (20, 12) + (x * 8 + 4, y * 8 + 4) - size / 2, 0)
        size = np.minimum(size, (48, 40) - near)
        if max(scores) - background >= -0.2 and size.min() >= 7:
            boxes.append([0, *near, *(near + size), max(scores) - background])
    kept = []
    for box in sorted(np.array(boxes), key=lambda box: -box[5]):
        common = [np.maximum(np.minimum(box[3:5], k[3:5]) - np.maximum(box[1:3], k[1:3]), 0).prod() for k in kept]
        areas = [(box[3:5] - box[1:3]).prod() + (k[3:5] - k[1:3]).prod() for k in kept]
        if all(both / (area - both) <= 0.3 for both, area in zip(common, areas, strict=True)):
            kept.append(box)
    settings = "box_output_param { fg_thr: -0.2 iou_thr: 0.3 field_w: 20 field_h: 12 downsample_rate: 8 min_size: 7 }"
    want = np.array(kept)[..., None, None]
    assert 3 < len(kept) < len(boxes)
    sweep(layer_of("BoxOutput", settings, tops=2), cells, [want[:, :5], want])


def test_roi_pooling_with_context_pools_a_wider_box():
    size = "pooled_h: 2 pooled_w: 2"
    wide = layer_of("ROIPooling", f"roi_pooling_param {{ {size} }}")(X, [[1, 1, 0, 6, 5]])
    sweep(
        layer_of("ROIPooling", f"roi_pooling_param {{ {size} pad_ratio: 0.25 }}"),
        [X, np.float32([[1, 2, 1, 5, 4]])],
        wide,
    )


def test_decode_bbox():
    offsets, roi = np.float32([[9, 9, 9, 9, 0.5, 0, np.log(2), 0]]), np.float32([[3, 10, 20, 19, 39]])
    sweep(layer_of("DecodeBBox"), [offsets, roi], np.reshape([3.0, 10, 20, 29, 39], (1, 5, 1, 1)))


def test_the_decoder_of_caffe_ocr_takes_no_cont_and_has_its_blank_first():
    scores = np.eye(3, dtype=np.float32)[[0, 1, 1, 0, 2]][:, None]
    assert layer_of("CTCGreedyDecoder")(scores).ravel().tolist() == [1, 2, -1, -1, -1]


def test_a_dropout_that_samples_differs_in_each_pass_and_keeps_the_mean():
    net = net_of("Dropout", "dropout_param { dropout_ratio: 0.25 sample_weights_test: true }", [(100, 100)])
    first, second = (net.forward(in0=np.ones((100, 100)))["out0"].copy() for _ in range(2))
    assert_close(np.unique(first), [0, 4 / 3])
    assert abs(first.mean() - 1) < 0.03 and abs((first != second).mean() - 2 * 0.25 * 0.75) < 0.03


def upsampled(crop):
    ones = "num_output: 1 weight_filler { value: 1 }"
    return (
        input_layer("x", 1, 1, 8, 8)
        + layer("conv", "Convolution", "x", "conv", f"convolution_param {{ {ones} kernel_size: 3 pad: 4 }}")
        + layer("pool", "Pooling", "conv", "pool", "pooling_param { kernel_size: 2 stride: 2 }")
        + layer("up", "Deconvolution", "pool", "up", f"convolution_param {{ {ones} kernel_size: 4 stride: 2 }}")
        + crop
    )


def test_an_auto_crop_aligns_its_bottoms_and_a_silent_crop_warns():
    x = random(1, 1, 8, 8)
    aligned = make_net(upsampled(layer("cut", "AutoCrop", "up x", "cut")))
    assert_close(aligned.forward(x=x)["cut"], aligned.blobs["up"].data[..., 4:12, 4:12], 0)
    with pytest.warns(UserWarning, match='crops at 0.*"cut" at 4, 4.*AutoCrop'):
        bvlc = make_net(upsampled(layer("cut", "Crop", "up x", "cut")))
    assert_close(bvlc.forward(x=x)["cut"], bvlc.blobs["up"].data[..., :8, :8], 0)


def test_an_auto_crop_of_unrelated_blobs_is_refused():
    assert_refused("AutoCrop", "", [(1, 1, 4, 4), (1, 1, 2, 2)], "not to one blob")


@pytest.mark.parametrize(("fork", "size", "count"), [("TextBoxes", 12, 2), ("FaceBoxes", 32, 16)])
def test_the_count_of_box_offsets_proves_a_forks_priors(fork, size, count):
    text = SSD.replace("num_output: 4", f"num_output: {4 * count}").replace("num_output: 3", f"num_output: {3 * count}")
    with pytest.warns(UserWarning, match=f"fit those of {fork}"):
        net = make_net(text.replace("min_size: 12", f"min_size: {size}"))
    net.forward()
    boxes = 32 * net.blobs["priors"].data[0, 0].reshape(-1, 2, 2)[:count]
    centres = [(4, 4), (4, 8)] if count == 2 else [(x, y) for y in (-12, -4, 4, 12) for x in (-12, -4, 4, 12)]
    assert_close(boxes.mean(axis=1), np.array(centres, float))


def test_keep_count_counts_each_images_detections(tmp_path):
    net = make_net(SSD.replace('top: "detection_out"', 'top: "detection_out" top: "count"'))
    net.params["conf"][0].data[...] = random(3, 3, 1, 1)
    found = net.forward(data=30 * random(2, 3, 32, 32))
    images = found["detection_out"][0, 0, :, 0].astype(int)
    assert found["count"].ravel().tolist() == np.bincount(images).tolist() and found["count"].all()


@pytest.mark.parametrize("kind", ["Mash", "CReLU", "SiLU", "Rescale", "Softmin", "Pooling3D", "Log2"])
def test_a_type_that_only_looks_alike_is_not_offered(kind):
    with pytest.raises(ocl4dnn.Error, match=r"is not supported$"):
        layer_of(kind)


@pytest.mark.parametrize(
    ("typed", "meant"), [("relu", "ReLU"), ("Poolng", "Pooling"), ("inner_prodcut", "InnerProduct")]
)
def test_a_misspelt_type_is_offered(typed, meant):
    with pytest.raises(ocl4dnn.Error, match=f'did you mean "{meant}"'):
        layer_of(typed)
