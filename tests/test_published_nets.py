"""The deploy files that people have published load and run, or say what they lack.

Only the nets that are cheap run forward. Set OCL4DNN_TEST_ALL=1 to run them all, which takes minutes.
"""

import csv
import os

import numpy as np
import pytest

import ocl4dnn
from tests.conftest import ROOT

LEAST_SHARE = 0.91
INDEX = ROOT.parent / "shared" / "prototxt" / "index.tsv"
ROWS = csv.DictReader(INDEX.read_text().splitlines(), delimiter="\t") if INDEX.exists() else []
FILES = [row["file"].removesuffix(".prototxt") for row in ROWS if row["kind"] == "deploy"]

REFUSED = {
    "crfasrnn--TVG_CRFRNN_COCO_VOC": '"MultiStageMeanfield" is not supported',
    "crfasrnn--TVG_CRFRNN_new_deploy": '"MultiStageMeanfield" is not supported',
    "deepdetect--deeplab_vgg16_deploy": "needs a num_output",
    "deepdetect--enet_deploy": "needs a num_output",
    "ideepcolor--global_model_global_stats": '"caffe_traininglayers" is not imported',
    "intel--mobilenet_v1_int8_perf": '"quantization_param"',
    "intel--yolo_deploy": '"EvalDetection" is not supported',
    "mnc--mnc_5stage_test": "ROIWarping.*MaskResize.*MaskPooling",
    "omz--road-segmentation-adas-0001": "one shape, not 1x48x64x112 and 1x48x63x111",
}
CHEAP = {
    "bvlc--mnist_lenet",
    "bvlc_v0--lenet",
    "bvlc_v1--cifar10_quick",
    "lrcn--coco_caption_lstm_lm.deploy",
    "mini_caffe--wgan_g",
    "mobilenet_yolo--darknet_yolov3_yolov3-tiny",
    "mtcnn--MTCNNv2_det2",
    "omz--license-plate-recognition-barrier-0001",
}


def load(shared, name):
    return ocl4dnn.Net(shared / "prototxt" / f"{name}.prototxt", ocl4dnn.TEST)


def test_few_files_are_refused(shared):
    assert set(REFUSED) | CHEAP <= set(FILES)
    assert len(REFUSED) <= (1 - LEAST_SHARE) * len(FILES)


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_what_is_missing(shared, name):
    with pytest.raises(ocl4dnn.Error, match=rf"{name}.prototxt:\d+: layer .*{REFUSED[name]}"):
        load(shared, name).forward()


@pytest.mark.parametrize("name", [name for name in FILES if name not in REFUSED])
def test_loads_and_runs(shared, name):
    net = load(shared, name)
    assert net.outputs
    if name in CHEAP or os.environ.get("OCL4DNN_TEST_ALL"):
        if "im_info" in net.inputs:
            net.blobs["im_info"].data.flat[:3] = (*net.blobs["data"].shape[2:], 1)
        for layer in net.layers:
            if layer.type == "BatchNorm":  # with no weights the variance is 0, and a deep net overflows
                layer.blobs[1].data[...] = layer.blobs[2].data[...] = 1
        for output, values in net.forward().items():
            assert np.isfinite(values).all(), output
