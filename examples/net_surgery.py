"""Turn the shape classifier into a fully convolutional net, which says what it sees at each place of a wide picture.

python examples/net_surgery.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from google.protobuf import text_format

import ocl4dnn as caffe
from ocl4dnn.proto import caffe_pb2

NETS = Path(__file__).resolve().parent.parent / "nets"


def convolutional_prototxt(window: int) -> str:
    """The global pooling gets the window that it had, and the InnerProduct becomes a 1x1 convolution."""
    message = text_format.Merge((NETS / "shapes.prototxt").read_text(), caffe_pb2.NetParameter())
    layers = {layer.name: layer for layer in message.layer}
    layers["pool3"].pooling_param.ClearField("global_pooling")
    layers["pool3"].pooling_param.kernel_size = window
    scores = layers["scores"]
    scores.name, scores.type = "scores_conv", "Convolution"  # a new name, so that the old weights are not matched
    scores.convolution_param.num_output = scores.inner_product_param.num_output
    scores.convolution_param.kernel_size.append(1)
    scores.ClearField("inner_product_param")
    return str(message)


def main(folder: Path) -> None:
    original = caffe.Net(NETS / "shapes.prototxt", NETS / "shapes.caffemodel", caffe.TEST)
    folder.mkdir(parents=True, exist_ok=True)
    prototxt = folder / "shapes_conv.prototxt"
    prototxt.write_text(convolutional_prototxt(window=original.blobs["conv3"].height))
    net = caffe.Net(prototxt, NETS / "shapes.caffemodel", caffe.TEST)
    for old, new in zip(original.params["scores"], net.params["scores_conv"], strict=True):
        new.data[...] = old.data.reshape(new.shape)
    net.save(folder / "shapes_conv.caffemodel")

    star = caffe.io.resize_image(caffe.io.load_image(NETS / "star.png"), (32, 32))
    wide = np.pad(star, [(0, 0), (48, 16), (0, 0)], mode="edge")
    prob = net.forward(data=wide.transpose(2, 0, 1)[None, ::-1] * 255)["prob"][0, :, 0]
    stars = prob[(NETS / "shapes.labels").read_text().split().index("star")]
    print("how likely a star is, from left to right:", *(f"{value:.2f}" for value in stars))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
