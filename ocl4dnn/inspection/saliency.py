"""Where in its input a net's best class comes from."""

import numpy as np
from PIL import Image, ImageFilter

from ocl4dnn.errors import Error
from ocl4dnn.files.archives import Array
from ocl4dnn.inspection import maps
from ocl4dnn.net import Net, executor_of

_BRIGHTEST_SHARE = 0.995
_BLUR_SHARE = 0.01
_PICTURE_SHARE = 0.25


def saliency(net: Net, scores: str, picture: str) -> Array:
    """For each pixel of the first item, how strongly its best class's score changes with it. It follows a pass."""
    executor = executor_of(net)
    node = executor.graph.nodes[executor.graph.final[scores].writer]
    if node.layer.type == "Softmax":  # a probability near 1 has next to no gradient
        node, scores = executor.graph.nodes[node.bottoms[0].writer], node.bottoms[0].name
    if node.is_input:
        raise Error(f"{executor.graph.file}: --saliency needs a layer between the input and the scores")
    best = int(net.blobs[scores].data[0].argmax())
    with executor.stream:
        diff = executor.backward.diff(scores)
        diff[...] = 0
        diff[0].flat[best] = 1
        executor.backward.run(0, node.position, [picture])
    strength: Array = np.abs(net.blobs[picture].diff[0]).max(axis=0)
    return strength


def over_picture(strength: Array, picture: Image.Image) -> Image.Image:
    """The map in colour over a dim, grey copy of the picture. It is blurred a little, since gradients are noisy."""
    shares = np.minimum(np.nan_to_num(strength / (np.quantile(strength, _BRIGHTEST_SHARE) or 1)), 1)
    levels = Image.fromarray((255 * shares).astype(np.uint8)).resize(picture.size, Image.Resampling.BILINEAR)
    blurred = np.asarray(levels.filter(ImageFilter.GaussianBlur(_BLUR_SHARE * max(picture.size))), np.float32)
    heat = maps.coloured(blurred, 0, float(blurred.max()), maps.MAGNITUDE)
    return Image.blend(heat, picture.convert("L").convert("RGB"), _PICTURE_SHARE)
