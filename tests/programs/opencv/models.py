"""Uses each Model class on a Caffe net, and falls back when a model is absent."""

import sys

import cv2
import numpy as np

prototxt, weights, picture = sys.argv[1:4]
frame = cv2.imread(picture)[:, 3:]


def show(*parts):
    for part in parts:
        print(type(part).__name__, getattr(part, "dtype", ""), np.shape(part), np.ravel(part).tolist())


net = cv2.dnn.readNetFromCaffe(prototxt, weights)
print(isinstance(net, cv2.dnn.Net), isinstance(cv2.dnn_Net(), cv2.dnn.Net), isinstance(frame, cv2.dnn_Net))
for model in cv2.dnn_ClassificationModel(net), cv2.dnn.ClassificationModel(weights, prototxt):
    show(*model.classify(frame))
print(isinstance(model, cv2.dnn.Model), model.getEnableSoftmaxPostProcessing())
model.setInputScale((0.5, 0.25, 1)).setInputMean((9, 20, 3)).setInputSwapRB(True).setInputCrop(True)
model.setOutputNames(["scores"])
model.setEnableSoftmaxPostProcessing(True)
show(*model.classify(frame), *model.predict(frame))
model.setInputScale(0.125)
show(*model.predict(frame))

detector = cv2.dnn_DetectionModel("ssd.prototxt", "ssd.caffemodel")
detector.setInputParams(size=(32, 32), scale=0.02, mean=(127, 100, 90), swapRB=True)
show(*detector.detect(frame), *detector.detect(frame, confThreshold=0.6, nmsThreshold=0.1), *detector.detect(frame, 2))

maps = cv2.dnn.readNetFromCaffe("maps.prototxt", "maps.caffemodel")
segmenter = cv2.dnn_SegmentationModel(maps)
segmenter.setInputSize(5, 7)
show(segmenter.segment(frame))
points = cv2.dnn_KeypointsModel(maps)
points.setInputParams(0.01, (8, 6), 127)
show(points.estimate(frame), points.estimate(frame, thresh=1.5))

points.setInputParams(scale=2)
for mistake in (
    lambda: points.estimate(frame),
    lambda: cv2.dnn_DetectionModel(maps).detect(frame),
    lambda: cv2.dnn.readNetFromCaffe(prototxt, "absent.caffemodel"),
    lambda: cv2.dnn.readNet("absent.onnx"),
):
    try:
        mistake()
    except cv2.error as error:
        print("cv2.error", error.code < 0, error.err in error.msg)
