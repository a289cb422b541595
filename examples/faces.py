"""Draw a box around each face in a photo, with any SSD face detector, through the cv2.dnn interface.

python examples/faces.py deploy.prototxt weights.caffemodel photo.jpg boxed.png
"""

import argparse

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from ocl4dnn import dnn

MEAN_BGR = (104, 117, 123)


def find_faces(net: dnn.Net, photo: Image.Image, size: tuple[int, int], threshold: float) -> np.ndarray:
    """One row for each face: its score, then left, top, right and bottom in pixels."""
    net.setInput(dnn.blobFromImage(np.asarray(photo), size=size, mean=MEAN_BGR, swapRB=True))
    rows = net.forward()[0, 0, :, 2:]
    return rows[rows[:, 0] > threshold] * (1, *photo.size, *photo.size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in "prototxt", "caffemodel", "photo", "output":
        parser.add_argument(name)
    parser.add_argument("--size", type=int, nargs=2, default=(300, 300), metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--threshold", type=float, default=0.8)
    args = parser.parse_args()

    photo = ImageOps.exif_transpose(Image.open(args.photo)).convert("RGB")
    faces = find_faces(dnn.readNetFromCaffe(args.prototxt, args.caffemodel), photo, args.size, args.threshold)
    pen = ImageDraw.Draw(photo)
    for score, *box in faces:
        pen.rectangle(box, outline="lime", width=max(2, photo.width // 200))
        print(f"{score:.3f}", *(round(edge) for edge in box))
    photo.save(args.output)


if __name__ == "__main__":
    main()
