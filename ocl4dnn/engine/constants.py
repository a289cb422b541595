"""Device copies of constants, each made once and kept while any compiled ops hold it."""

import threading
import weakref

from ocl4dnn.ops.constant import Constant
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.internals import cl
from ocl4dnn.runtime.memory import freeze


class DeviceConstant:
    buffer: cl.Buffer

    def __init__(self) -> None:
        self._lock = threading.Lock()  # its own, so that two threads can pack two constants

    def fill(self, device: Device, constant: Constant) -> None:
        with self._lock:
            if not hasattr(self, "buffer"):
                array = constant.compute()
                self.buffer = freeze(device, array, may_keep=constant.is_fresh(array))


_held: weakref.WeakValueDictionary[tuple[cl.Context, Constant], DeviceConstant] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def on_device(device: Device, constant: Constant) -> DeviceConstant:
    with _lock:
        held = _held.get((device.context, constant))
        if held is None:
            held = _held[device.context, constant] = DeviceConstant()
    held.fill(device, constant)
    return held
