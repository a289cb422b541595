"""Lists the machine's devices, best first, and opens the one that was asked for."""

import contextlib
import functools
import os
import re
import sys
from platform import machine

from ocl4dnn.errors import Error
from ocl4dnn.runtime.device import Device, describe, is_gpu
from ocl4dnn.runtime.drivers import bundled_platform
from ocl4dnn.runtime.internals import cl
from ocl4dnn.runtime.other_caches import POCL, usable_pocl_folder
from ocl4dnn.runtime.process import DeviceLock, claim_process, keeping_signal_handlers
from ocl4dnn.runtime.source import Source
from ocl4dnn.runtime.threads import starting_runtimes

DeviceChoice = str | int | cl.Device | cl.CommandQueue | Device | None

_CPU_EXTRA = "the [cpu] extra (pip install intel-opencl-rt intel-cmplr-lib-rt)"
_ADVICE = {
    "darwin": "macOS brings its own, except in a virtual machine; there, install conda-forge's pyopencl and pocl",
    "win32": f"install your GPU's driver from its maker, or for the processor {_CPU_EXTRA}",
}
_lock = DeviceLock()
_default: str | None = None
_last_opened: dict[int, Device] = {}
"""By process, since a forked child cannot use its parent's."""


def set_default_device(choice: str | None) -> None:
    """Choose for later calls that name no device. It goes before `OCL4DNN_DEVICE`."""
    global _default
    _default = choice


def list_devices() -> list[cl.Device]:
    with _lock:
        return list(_ranked_devices())


def open_device(choice: DeviceChoice = None) -> Device:
    """The best working device that matches: an index, `gpu`, `cpu`, `gpu:1` or part of a name."""
    claim_process()
    if isinstance(choice, Device):
        return choice
    with _lock:
        if isinstance(choice, cl.CommandQueue):
            return _adopt(choice.device, choice.context)
        if isinstance(choice, cl.Device):
            return _open(choice)
        if choice is None:
            choice = _default or os.environ.get("OCL4DNN_DEVICE", "")
        device = _last_opened[os.getpid()] = _first_working(str(choice).strip().lower())
        return device


def device_in_use() -> Device | None:
    """Returns the device that this process last chose, if any. It opens none."""
    return _last_opened.get(os.getpid())


def open_context(context: cl.Context) -> Device:
    """The first device of someone else's context."""
    with _lock:
        return _adopt(context.devices[0], context)


def matching_devices(choice: str) -> list[cl.Device]:
    devices = list_devices()
    if choice.isdecimal():
        return devices[int(choice) :][:1]
    if kind := re.fullmatch(r"(gpu|cpu)(?::(\d+))?", choice):
        devices = [device for device in devices if is_gpu(device) == (kind[1] == "gpu")]
        return devices if kind[2] is None else devices[int(kind[2]) :][:1]
    return [device for device in devices if choice in f"{describe(device)} {device.platform.version}".lower()]


@functools.cache
def _first_working(choice: str) -> Device:
    if not list_devices():
        raise Error(f"no OpenCL device was found; {_advice()}")
    matches = matching_devices(choice)
    if not matches:
        known = "; ".join(f"{index}: {describe(device)}" for index, device in enumerate(list_devices()))
        raise Error(f"no OpenCL device matches {choice!r}; the choices are {known}")
    faults = []
    for device in matches:
        try:
            return _open(device)
        except Error as error:
            faults.append(str(error))
    raise Error(f"no OpenCL device works ({'; '.join(faults)}); {_advice()}")


def _advice() -> str:
    try:
        if bundled_platform():
            return (
                "the [cpu] extra is installed, but does not start; if the program loads another TBB, as OpenVINO does, "
                "import ocl4dnn before it"
            )
    except OSError as error:
        return f"the [cpu] extra is installed, but does not load ({error}); try to import ocl4dnn before other packages"
    is_intel = machine().lower() in ("x86_64", "amd64")
    runtimes = f"{_CPU_EXTRA} or " * is_intel + "PoCL (apt install pocl-opencl-icd)"
    usual = f"install your GPU's OpenCL driver, or a CPU runtime: {runtimes}"
    return _ADVICE.get(sys.platform, usual)


_by_context: dict[tuple[cl.Device, cl.Context], Device] = {}
_MOST_FOREIGN_CONTEXTS = 8


@functools.cache
def _open(handle: cl.Device) -> Device:
    try:
        with starting_runtimes():
            device = Device(handle)
    except cl.Error as error:
        raise Error(f"{describe(handle)} cannot be opened: {error}") from error
    # Some runtimes list a device and then build nothing. Any PoCL may, where its LLVM does not know the processor.
    if not device.is_trusted or handle.platform.name == POCL:
        device.programs.get(Source("probe.cl"))
    _by_context[handle, device.context] = device
    return device


def _adopt(handle: cl.Device, context: cl.Context) -> Device:
    return _by_context.get((handle, context)) or _in_foreign_context(handle, context)


@functools.lru_cache(_MOST_FOREIGN_CONTEXTS)
def _in_foreign_context(handle: cl.Device, context: cl.Context) -> Device:
    return Device(handle, context)


@functools.cache
@usable_pocl_folder()
@keeping_signal_handlers()
@starting_runtimes()
def _ranked_devices() -> tuple[cl.Device, ...]:
    platforms: list[cl.Platform] = []
    with contextlib.suppress(cl.Error):
        platforms += cl.get_platforms()
    with contextlib.suppress(OSError):  # `_advice` reports it
        if address := bundled_platform():
            platforms.append(cl.Platform.from_int_ptr(address))
    devices: list[cl.Device] = []
    # The loader lists a platform once for each place that names it. Two of one name may have different GPUs.
    for platform in {platform.int_ptr: platform for platform in platforms}.values():
        with contextlib.suppress(cl.Error):
            devices += platform.get_devices()
    return tuple(sorted(devices, key=_merit, reverse=True))


def _merit(device: cl.Device) -> tuple[bool, bool, bool, int, bool]:
    """A GPU, a discrete one first; then a real CPU, under the runtime that vectorises across work-items."""
    gpu = is_gpu(device)
    real_cpu = bool(device.type & cl.device_type.CPU) and not device.type & cl.device_type.GPU
    discrete = gpu and not device.host_unified_memory
    return gpu, discrete, real_cpu, device.max_compute_units if gpu else 0, "subgroups" in device.extensions
