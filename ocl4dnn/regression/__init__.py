"""Recording a net's values, and finding the first layer that differs from them. See docs/regression.md."""

from ocl4dnn.regression.api import Result, check, record

__all__ = ["Result", "check", "record"]
