"""Classifies windows of a picture, in the parent and in spawned workers."""

import multiprocessing
import subprocess
import sys

import caffe
import numpy as np

PROTOTXT, WEIGHTS, PICTURE = sys.argv[1:4]


def detect(window):
    detector = caffe.Detector(PROTOTXT, WEIGHTS, mean=np.array([3.0, 2, 1]), raw_scale=255, channel_swap=(2, 1, 0))
    [found] = detector.detect_windows([(PICTURE, [np.array(window)])])
    return found["window"].tolist(), found["filename"] == PICTURE, found["prediction"].tolist()


if __name__ == "__main__":
    print(detect([0, 0, 32, 32]))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(detect, [[2, 5, 40, 30]]))
    print(subprocess.check_output([sys.executable, "-c", "import caffe; print(caffe.__version__)"]).decode())
