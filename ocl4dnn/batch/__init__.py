"""Many pictures through one net: on this machine or on a Ray cluster, into a folder that a broken run resumes."""

from ocl4dnn.batch.predictor import Predictor
from ocl4dnn.batch.store import read

__all__ = ["Predictor", "read"]
