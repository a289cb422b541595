"""The layer types that forks of Caffe added."""

from ocl4dnn.layers.forks import detection_output, normalize, priors, rearrange  # noqa: F401
