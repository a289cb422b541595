"""Runs one layer alone, on NumPy arrays or on pyopencl arrays."""

import os
import threading
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import pyopencl as cl

from ocl4dnn.calls.host_call import HostCalls
from ocl4dnn.calls.prepared import remember
from ocl4dnn.engine.arrays import as_floats, is_device_array
from ocl4dnn.engine.lowering import Lowerable
from ocl4dnn.engine.stream import Options, Stream
from ocl4dnn.runtime.device import describe
from ocl4dnn.runtime.discovery import DeviceChoice, open_context, open_device
from ocl4dnn.runtime.process import claim_process

if TYPE_CHECKING:
    from ocl4dnn.calls.device_call import DeviceCall
    from ocl4dnn.calls.lane import Lane


_SEQUENCES = (tuple, list)
_forks: list[None] = []  # cheaper to look at than the process id
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _forks.append(None))


class Caller:
    """What one layer has been compiled to, by the form of its arrays. Threads take turns."""

    def __init__(self, device: DeviceChoice, candidate: str | None) -> None:
        self._device = device
        self._options = Options(candidate=candidate)
        self._lock = threading.RLock()
        self._host: HostCalls | None = None
        self._lanes: dict[cl.CommandQueue | cl.Context, Lane] = {}
        self._device_calls: dict[Hashable, DeviceCall] = {}
        self._weights: list[object] = []

    def __copy__(self) -> "Caller":
        return Caller(self._device, self._options.candidate)

    def __deepcopy__(self, _: object) -> "Caller":
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        """OpenCL's objects mean nothing in another process, so the device goes by its name."""
        device = self._device
        name = device if device is None or isinstance(device, str | int) else describe(open_device(device).handle)
        return Caller, (name, self._options.candidate)

    def call(self, layer: Lowerable, bottom: tuple[Any, ...], out: Any) -> Any:
        if _forks:
            claim_process()
        try:
            with self._lock:
                if layer.blobs:
                    self._forget_if_edited(layer)
                given = () if out is None else tuple(out) if isinstance(out, _SEQUENCES) else (out,)
                arrays = bottom + given
                known = self._device_calls.get(_device_form(arrays, given))
                results = known.run(arrays, given) if known else self._call_afresh(layer, bottom, given)
        except cl.Error as error:  # from a repeated call, which has no time for `Device.explained`
            queue = next((array.queue for array in bottom if getattr(array, "queue", None)), self._device)
            raise open_device(queue).explain(error) from error
        return results[0] if len(results) == 1 else tuple(results)

    def _forget_if_edited(self, layer: Lowerable) -> None:
        weights: list[object] = [blob.constant() for blob in layer.blobs]
        if weights != self._weights:
            self._weights = weights
            self._device_calls.clear()
            if self._host:
                self._host.prepared.clear()

    def _call_afresh(self, layer: Lowerable, bottom: tuple[Any, ...], given: tuple[Any, ...]) -> Any:
        on_device = [array for array in bottom + given if is_device_array(array)]
        had_weights = bool(layer.blobs)
        try:
            if on_device:
                return self._call_on_device(layer, bottom, given, self._lane(on_device))
            self._host = self._host or HostCalls(Stream(self._device), self._options)
            with self._host.stream.device.explained():
                return self._host.call(layer, bottom, given)
        finally:
            if layer.blobs and not had_weights:  # the first call makes them
                self._weights = [blob.values.constant for blob in layer.blobs]

    def _call_on_device(self, layer: Lowerable, bottom: tuple[Any, ...], given: tuple[Any, ...], lane: "Lane") -> Any:
        from ocl4dnn.calls.device_call import DeviceCall

        for array in given:
            if not is_device_array(array):
                layer.fail(f"out must be a pyopencl array, like the input, not {type(array).__name__}")
        with lane.stream.device.explained():
            sources = [item if is_device_array(item) else lane.upload(as_floats(item, layer.fail)) for item in bottom]
            arrays = (*sources, *given)
            form = _device_form(arrays, given)
            if form not in self._device_calls:
                remember(self._device_calls, form, DeviceCall(layer, sources, given, lane, self._options))
            return self._device_calls[form].run(arrays, given)

    def _lane(self, arrays: Sequence[Any]) -> "Lane":
        """That of the first queue among the arrays, or else of the layer's own if it is in their context."""
        from ocl4dnn.calls.lane import Lane

        context, own = arrays[0].context, self._device
        queue = next((array.queue for array in arrays if array.queue is not None), None)
        if queue is None and isinstance(own, cl.CommandQueue) and own.context == context:
            queue = own
        key = queue or context
        if key not in self._lanes:
            remember(self._lanes, key, Lane(queue, open_device(queue) if queue else open_context(context)))
        return self._lanes[key]


def _device_form(arrays: tuple[Any, ...], given: tuple[Any, ...]) -> Hashable:
    """All that a compiled call depends on, or None unless every array is on a device."""
    form: tuple[Any, ...] = (len(given),)
    try:
        for array in arrays:
            form += array.queue or array.context, array.shape, array.dtype, array.strides, array.offset
            for target in given:
                form += (target.base_data == array.base_data,)
    except AttributeError:  # not a pyopencl array
        return None
    return form
