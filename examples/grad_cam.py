"""Show with Grad-CAM where ResNet-18 sees its best class.

python examples/resnet18.py FOLDER
python examples/grad_cam.py FOLDER PHOTO OUT.png
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from resnet18 import centre

import ocl4dnn

FEATURES = "layer4.1"


def main(folder: str, photo: str, output: str) -> None:
    stem = Path(folder) / "resnet18"
    net, picture = ocl4dnn.Net(stem.with_suffix(".prototxt"), stem.with_suffix(".caffemodel")), centre(photo)
    best = net.forward([FEATURES], data=picture)["prob"][0].argmax()

    # The gradient of the class's score says how much each channel of the last features speaks for it.
    net.blobs["fc"].diff[0, best] = 1
    weights = net.backward(start="fc", end="avgpool")[FEATURES][0].mean(axis=(1, 2))
    evidence = np.maximum(np.tensordot(weights, net.blobs[FEATURES].data[0], 1), 0)

    pixels = picture[0, ::-1].transpose(1, 2, 0)
    light = np.asarray(Image.fromarray(evidence / evidence.max()).resize(pixels.shape[1::-1], Image.Resampling.BICUBIC))
    Image.fromarray((pixels * (0.15 + 0.85 * light.clip(0, 1)[..., None])).astype(np.uint8)).save(output)
    row, column = np.unravel_index(light.argmax(), light.shape)
    print(f"{stem.with_suffix('.labels').read_text().splitlines()[best]}, most of all at x={column} y={row}")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
