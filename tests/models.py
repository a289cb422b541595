"""Small models for the tests of the pycaffe and cv2.dnn interfaces."""

import os
import subprocess
import sys

import ocl4dnn
from tests.conftest import ROOT
from tests.harness import input_layer, random

SHAPES = str(ROOT / "nets" / "shapes.prototxt"), str(ROOT / "nets" / "shapes.caffemodel")
STAR = str(ROOT / "nets" / "star.png")


def layer(name, kind, bottoms, tops, rest=""):
    blobs = [f'bottom: "{blob}"' for blob in bottoms.split()] + [f'top: "{blob}"' for blob in tops.split()]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(blobs)} {rest} }}\n'


def convolution(name, bottom, top, outputs):
    return layer(name, "Convolution", bottom, top, f"convolution_param {{ num_output: {outputs} kernel_size: 1 }}")


def _head(name, outputs):
    return (
        convolution(name, "features", name, outputs)
        + layer(f"{name}_last", "Permute", name, f"{name}_last", "permute_param { order: [0, 2, 3, 1] }")
        + layer(f"{name}_flat", "Flatten", f"{name}_last", f"{name}_flat", "flatten_param { axis: 1 }")
    )


SSD = (
    input_layer("data", 1, 3, 32, 32)
    + layer("pool", "Pooling", "data", "features", "pooling_param { pool: AVE kernel_size: 8 stride: 8 }")
    + _head("loc", 4)
    + _head("conf", 3)
    + layer("rows", "Reshape", "conf_flat", "rows", "reshape_param { shape { dim: [0, -1, 3] } }")
    + layer("softmax", "Softmax", "rows", "scores", "softmax_param { axis: 2 }")
    + layer("flat", "Flatten", "scores", "flat", "flatten_param { axis: 1 }")
    + layer(
        "priors",
        "PriorBox",
        "features data",
        "priors",
        "prior_box_param { min_size: 12 clip: false flip: false variance: [0.1, 0.1, 0.2, 0.2] }",
    )
    + layer(
        "detection_out",
        "DetectionOutput",
        "loc_flat flat priors",
        "detection_out",
        "detection_output_param { num_classes: 3 share_location: true background_label_id: 0 code_type: CENTER_SIZE "
        "keep_top_k: 40 confidence_threshold: 0.45 nms_param { nms_threshold: 0.3 top_k: 100 } }",
    )
)


def write_model(folder, text, name="net"):
    """The paths of a prototxt with this text, and of a caffemodel with seeded weights."""
    prototxt, weights = folder / f"{name}.prototxt", folder / f"{name}.caffemodel"
    prototxt.write_text(text)
    net = ocl4dnn.Net(prototxt, ocl4dnn.TEST)
    for seed, blob in enumerate(blob for blobs in net.params.values() for blob in blobs):
        blob.data[...] = random(*blob.shape, seed=seed)
    net.save(weights)
    return str(prototxt), str(weights)


def run_python(*arguments, path=(), check=True, **options):
    """Run a fresh interpreter that finds this checkout and the folders in `path`."""
    folders = [*map(str, path), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600, **options)
    assert not check or done.returncode == 0, done.stderr
    return done
