"""Reading and writing prototxt and caffemodel files."""

from ocl4dnn.model import fillers, schema
from ocl4dnn.model.blobs import StoredBlob, blob_to_array, read_blob
from ocl4dnn.model.keywords import layer_message
from ocl4dnn.model.layer_spec import TEST, TRAIN, LayerSpec
from ocl4dnn.model.net_spec import NetSpec, parse_layer, read_net
from ocl4dnn.model.schema import Message
from ocl4dnn.model.sources import Source
from ocl4dnn.model.weights import Weights, read_weights, write_weights
from ocl4dnn.model.wording import quoted, spelling, suggestion

__all__ = [
    "TEST",
    "TRAIN",
    "LayerSpec",
    "Message",
    "NetSpec",
    "Source",
    "StoredBlob",
    "Weights",
    "blob_to_array",
    "fillers",
    "layer_message",
    "parse_layer",
    "quoted",
    "read_blob",
    "read_net",
    "read_weights",
    "schema",
    "spelling",
    "suggestion",
    "write_weights",
]
