"""Runs one layer alone, on NumPy arrays or on pyopencl arrays."""

import threading
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ocl4dnn.calls.host_call import HostCall, HostLane
from ocl4dnn.calls.prepared import remember
from ocl4dnn.engine.arrays import as_dense, as_real, as_writable, is_device_array
from ocl4dnn.engine.lowering import Lowerable
from ocl4dnn.engine.stream import Options, Stream
from ocl4dnn.runtime.device import describe
from ocl4dnn.runtime.discovery import DeviceChoice, open_context, open_device
from ocl4dnn.runtime.internals import cl
from ocl4dnn.runtime.process import claim_process

if TYPE_CHECKING:
    from ocl4dnn.calls.device_call import DeviceCall
    from ocl4dnn.calls.lane import Lane


_SEQUENCES = (tuple, list)


class Caller:
    """What one layer has been compiled to, by the form of its arrays."""

    def __init__(self, device: DeviceChoice, candidate: str | None) -> None:
        self._device = device
        self._options = Options(candidate=candidate)
        self._lock = threading.RLock()
        self._idle_hosts: list[HostLane] = []
        """A call on the host takes one of these, or makes another, and has it to itself."""
        self._lanes: dict[cl.CommandQueue | cl.Context, Lane] = {}
        self._calls: dict[Hashable, DeviceCall] = {}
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
        claim_process()
        given = () if out is None else tuple(out) if isinstance(out, _SEQUENCES) else (out,)
        arrays = bottom + given
        form, results = _form(arrays, given), None
        try:
            # Without weights or code on the host, nothing else is shared. The lock would be a quarter of a small call.
            if self._idle_hosts and not (layer.blobs or layer.ends_on_host):
                lane = self._take_host()
                try:
                    if repeated := lane.calls.get(form):
                        results = repeated.run(arrays, given)
                finally:
                    self._idle_hosts.append(lane)
            if results is None:
                with self._lock:
                    if layer.blobs:
                        self._forget_if_edited(layer)
                    known = self._calls.get(form)
                    results = known.run(arrays, given) if known else self._call_afresh(layer, bottom, given)
        except (cl.Error, MemoryError) as error:
            queue = next((array.queue for array in bottom if getattr(array, "queue", None)), self._device)
            raise open_device(queue).explain(error) from error
        return results[0] if len(results) == 1 else tuple(results)

    def _take_host(self) -> HostLane:
        try:
            return self._idle_hosts.pop()
        except IndexError:
            return HostLane(Stream(self._device))

    def report_late_faults(self, layer: Lowerable) -> None:
        """Wait for the calls so far, and raise what their kernels found."""
        with self._lock:
            for lane in self._lanes.values():
                with lane.stream:
                    lane.flag.report(layer, waits=True)

    def _forget_if_edited(self, layer: Lowerable) -> None:
        weights: list[object] = [blob.constant() for blob in layer.blobs]
        if weights != self._weights:
            self._weights = weights
            self._calls.clear()
            for lane in self._idle_hosts:
                lane.calls.clear()

    def _call_afresh(self, layer: Lowerable, bottom: Sequence[Any], given: tuple[Any, ...]) -> Sequence[Any]:
        bottom, had_weights = layer.call_inputs(bottom), bool(layer.blobs)
        on_device = [array for array in (*bottom, *given) if is_device_array(array)]
        try:
            if on_device:
                return self._call_on_device(layer, bottom, given, self._lane(on_device))
            return self._call_on_host(layer, bottom, given)
        finally:
            if layer.blobs and not had_weights:  # the first call makes them
                self._weights = [blob.values.constant for blob in layer.blobs]

    def _call_on_host(self, layer: Lowerable, bottom: Sequence[Any], given: tuple[Any, ...]) -> Sequence[Any]:
        sources = [as_real(values, layer.fail) for values in bottom]
        targets = tuple(as_writable(array, layer.fail) for array in given)
        arrays = (*sources, *targets)
        lane = self._take_host()
        try:
            if (form := _form(arrays, targets)) not in lane.calls:
                remember(lane.calls, form, HostCall(layer, sources, targets, lane, self._options))
            results = lane.calls[form].run(arrays, targets)
        finally:
            self._idle_hosts.append(lane)
        return given or results

    def _call_on_device(
        self, layer: Lowerable, bottom: Sequence[Any], given: tuple[Any, ...], lane: "Lane"
    ) -> Sequence[Any]:
        from ocl4dnn.calls.device_call import DeviceCall

        for array in given:
            if not is_device_array(array):
                layer.fail(f"out must be a pyopencl array, like the input, not {type(array).__name__}")
        items = [item if is_device_array(item) else as_real(item, layer.fail) for item in bottom]
        read, _ = layer.call_dtypes(*([array.dtype.name for array in side] for side in (items, given)))
        sources = [
            item if is_device_array(item) else lane.upload(as_dense(item, np.dtype(dtype)))
            for item, dtype in zip(items, read, strict=True)
        ]
        arrays = (*sources, *given)
        if (form := _form(arrays, given)) not in self._calls:
            remember(self._calls, form, DeviceCall(layer, sources, given, lane, self._options))
        return self._calls[form].run(arrays, given)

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


def _form(arrays: tuple[Any, ...], given: tuple[Any, ...]) -> Hashable:
    """All that a compiled call depends on, or None if some array is neither NumPy's nor pyopencl's."""
    if len(arrays) == 1 and type(array := arrays[0]) is np.ndarray and not given:  # the commonest, with less work
        return array.shape, array.dtype
    form: tuple[Any, ...] = (len(given),)
    try:
        for array in arrays:
            if isinstance(array, np.ndarray):
                form += array.shape, array.dtype
                continue
            form += id(array.queue or array.context), array.shape, array.dtype, array.strides, array.offset
            for target in given:
                form += (target is array or target.base_data == array.base_data,)
    except AttributeError:
        return None
    return form
