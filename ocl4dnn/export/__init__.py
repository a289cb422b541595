"""A net as an ONNX model, translated from its ops. Only `model.py` and `running.py` need the `onnx` extra."""
