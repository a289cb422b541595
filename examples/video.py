"""Run an SSD detector over the frames of a video, and print what it finds in each.

pip install opencv-python-headless
python examples/video.py PROTOTXT CAFFEMODEL VIDEO [--size 300 300] [--mean 104 177 123]
"""

import argparse
import time

import cv2

import ocl4dnn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("prototxt", "caffemodel", "video"):
        parser.add_argument(name)
    parser.add_argument("--size", type=int, nargs=2, metavar=("WIDTH", "HEIGHT"), help="default: the net's own")
    parser.add_argument("--mean", type=float, nargs=3, default=(104, 177, 123))
    parser.add_argument("--threshold", type=float, default=0.5)
    args = parser.parse_args()

    net, video = ocl4dnn.Net(args.prototxt, args.caffemodel), cv2.VideoCapture(args.video)
    if not video.isOpened():
        parser.error(f"{args.video} cannot be read")
    seconds = []
    while (frame := video.read()[1]) is not None:
        start = time.perf_counter()
        (detections,) = net.predict(frame, args.size, mean=args.mean).values()
        seconds.append(time.perf_counter() - start)
        for _, label, score, *corners in detections[0, 0]:
            if score >= args.threshold:
                box = (round(share * side) for share, side in zip(corners, frame.shape[1::-1] * 2, strict=True))
                print(f"frame {len(seconds)}: class {label:.0f}, {score:.2f},", *box)
    if seconds:
        print(f"{len(seconds)} frames, typically {1e3 * sorted(seconds)[len(seconds) // 2]:.1f} ms each")


if __name__ == "__main__":
    main()
