"""pycaffe's usual idioms, for either library: `idioms.py MODULE ROOT FOLDER SHARED` writes FOLDER/MODULE.npz.

Caffe's builds are old, so this file keeps to Python 3.6.
"""

import importlib
import os
import sys

import numpy as np
from google.protobuf import text_format

library, root, folder = sys.argv[1:4]
caffe = importlib.import_module(library)
SHAPES = [os.path.join(root, "nets", "shapes." + ending) for ending in ("prototxt", "caffemodel")]
STAR = os.path.join(root, "nets", "star.png")
results = {}


def keep(name, values):
    results[name] = np.array(values)


def pictures():
    random = np.random.RandomState(0)
    for name in sorted(os.listdir(folder)):
        if name.endswith((".png", ".jpg")):
            keep("load " + name, caffe.io.load_image(os.path.join(folder, name)))
            keep("load grey " + name, caffe.io.load_image(os.path.join(folder, name), color=False))
    for channels, orders in (3, (0, 1, 3)), (1, (1,)), (5, (0, 1)):
        picture = random.uniform(-50, 200, (31, 43, channels)).astype(np.float32)  # odd, so that no two are nearest
        for size in (12, 17), (64, 93), (9, 71):
            for order in orders:
                keep(f"resize {channels} {size} {order}", caffe.io.resize_image(picture, size, order))
    keep("oversample", caffe.io.oversample([picture, -picture], (20, 21)))


def classification():
    net = caffe.Net(SHAPES[0], SHAPES[1], caffe.TEST)
    transformer = caffe.io.Transformer({"data": net.blobs["data"].data.shape})
    transformer.set_transpose("data", (2, 0, 1))
    transformer.set_mean("data", np.array([10.0, 20.0, 30.0]))
    transformer.set_raw_scale("data", 255)
    transformer.set_channel_swap("data", (2, 1, 0))
    net.blobs["data"].reshape(2, 3, 32, 32)
    net.blobs["data"].data[...] = transformer.preprocess("data", caffe.io.load_image(STAR))
    keep("prob", net.forward()["prob"])
    keep("deprocessed", transformer.deprocess("data", net.blobs["data"].data[0]))
    for name, blob in net.blobs.items():
        keep("feature " + name, blob.data)
        keep("sizes " + name, [blob.num, blob.channels, blob.height, blob.width, blob.count])
    keep("names", [str(list(names.items())) for names in (net.top_names, net.bottom_names)])
    keep("layers", [name + layer.type for name, layer in net.layer_dict.items()] + net.inputs + net.outputs)
    for name, values in net.forward_all(
        blobs=["pool1"], data=np.random.RandomState(1).rand(5, 3, 32, 32) * 255
    ).items():
        keep("all " + name, values)
    net.blobs["pool1"].data[:, ::2] = 0
    keep("from the middle", net.forward(start="conv2")["prob"])
    classifier = caffe.Classifier(*SHAPES, image_dims=(37, 40), raw_scale=255, channel_swap=(2, 1, 0))
    keep("centre crop", classifier.predict([caffe.io.load_image(STAR)], oversample=False))


def surgery():
    """A layer that the weights lack is assigned after loading. Caffe then reads the file that ocl4dnn saved."""
    message = caffe.proto.caffe_pb2.NetParameter()
    with open(SHAPES[0]) as file:
        text_format.Merge(file.read(), message)
    added = message.layer.add(name="decode", type="InnerProduct", bottom=["prob"], top=["decoded"])
    added.inner_product_param.num_output = 2
    prototxt, saved = os.path.join(folder, "longer.prototxt"), os.path.join(folder, "longer.caffemodel")
    with open(prototxt, "w") as file:
        file.write(str(message))
    net = caffe.Net(prototxt, caffe.TEST, weights=SHAPES[1])
    net.params["decode"][0].data[...] = np.arange(12).reshape(2, 6)
    net.params["conv1"][0].data[0] *= -1
    data = np.random.RandomState(2).rand(1, 3, 32, 32) * 255
    keep("assigned", net.forward(data=data)["decoded"])
    if not os.path.exists(saved):
        net.save(saved)
    again = caffe.Net(prototxt, caffe.TEST)
    again.copy_from(saved)
    keep("saved", again.forward(data=data)["decoded"])


def cascade(shared):
    """MTCNN: the proposal net over a pyramid, then the output net on a batch whose size depends on the picture."""
    propose, refine = (
        caffe.Net(os.path.join(case, "net.prototxt"), os.path.join(case, "weights.caffemodel"), caffe.TEST)
        for case in (os.path.join(shared, "cases", "trained", name) for name in ("mtcnn_det1", "mtcnn_det3"))
    )
    photo = (caffe.io.load_image(os.path.join(folder, "astronaut.png")) * 255 - 127.5) / 128
    patches = []
    for scale in 0.2 * 0.709 ** np.arange(5):
        level = caffe.io.resize_image(photo, [int(size * scale) for size in photo.shape[:2]]).swapaxes(0, 2)
        propose.blobs["data"].reshape(1, *level.shape)
        propose.blobs["data"].data[...] = level
        scores = propose.forward()["prob1"][0, 1]
        keep(f"scores at {scale:.2f}", scores)
        for x, y in (np.argwhere(scores > 0.8) * 2 / scale).astype(int):
            patches.append(caffe.io.resize_image(photo[y : y + int(12 / scale), x : x + int(12 / scale)], (48, 48)))
    refine.blobs["data"].reshape(len(patches), 3, 48, 48)
    refine.blobs["data"].data[...] = np.swapaxes(patches, 1, 3)
    for name, values in refine.forward().items():
        keep("refined " + name, values)


caffe.set_mode_cpu()
pictures()
classification()
surgery()
cascade(sys.argv[4])
np.savez(os.path.join(folder, library + ".npz"), **results)
