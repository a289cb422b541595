"""Change a photo so that it excites one layer of ResNet-18 more and more, as DeepDream does.

python examples/resnet18.py FOLDER
python examples/feature_ascent.py FOLDER PHOTO OUT.png
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from resnet18 import centre

import ocl4dnn

LAYER, BLOB = "layer3.1.relu", "layer3.1"
STEPS, STEP_SIZE, JITTER = 40, 2.0, 8


def main(folder: str, photo: str, output: str) -> None:
    stem = Path(folder) / "resnet18"
    net = ocl4dnn.Net(stem.with_suffix(".prototxt"), stem.with_suffix(".caffemodel"))
    picture, random, energies = centre(photo).astype(np.float32), np.random.default_rng(0), []
    for _ in range(STEPS):
        shift = random.integers(-JITTER, JITTER + 1, 2)  # against patterns that only fit the strides
        features = net.forward(end=LAYER, data=np.roll(picture, shift, (2, 3)))[BLOB]
        energies.append(np.square(features).sum() / 2)
        net.blobs[BLOB].diff[...] = features  # the gradient of that energy
        gradient = np.roll(net.backward(start=LAYER)["data"], -shift, (2, 3))
        picture = (picture + STEP_SIZE * gradient / np.abs(gradient).mean()).clip(0, 255)
    Image.fromarray(picture[0, ::-1].transpose(1, 2, 0).astype(np.uint8)).save(output)
    print(f"the energy of {BLOB} grew by a factor of {energies[-1] / energies[0]:.1f}")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
