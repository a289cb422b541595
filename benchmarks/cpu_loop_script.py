"""A `cv2.dnn` program as a user writes it, which `cpu_loop` runs under either library.

python cpu_loop_script.py LIBRARY FOLDER RESULT

It answers one frame. Then, for each line of sizes that it reads, it answers a frame at each and prints the seconds.
"""

import importlib
import itertools
import json
import sys
import time

import numpy as np

library, folder, result = sys.argv[1:]
dnn = importlib.import_module(library).dnn
with open(f"{folder}/settings.json") as file:
    settings = json.load(file)
frames = itertools.cycle(np.load(f"{folder}/frames.npy", mmap_mode="r"))

net = dnn.readNetFromCaffe(f"{folder}/net.prototxt", f"{folder}/net.caffemodel")
names = net.getUnconnectedOutLayersNames()


def answer(size):
    net.setInput(dnn.blobFromImage(next(frames), settings["scale"], size, settings["mean"], settings["swap"]))
    return net.forward(names)


def report(outputs, seconds):
    with open(result, "wb") as file:
        for _, output in sorted(zip(names, outputs, strict=True)):
            np.save(file, output)
    print(seconds, flush=True)


report(answer(settings["size"]), 0)
for line in sys.stdin:
    sizes = json.loads(line)
    start = time.perf_counter()
    for size in sizes:
        outputs = answer(size)
    report(outputs, (time.perf_counter() - start) / len(sizes))
