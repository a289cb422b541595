"""One OpenCL device in one context, with what is shared by everything that runs on it."""

import contextlib
import copy
import dataclasses
import os
import platform
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from ocl4dnn.errors import Error, OutOfMemory
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.gpu_families import gpu_traits, ptx_level
from ocl4dnn.runtime.internals import cl
from ocl4dnn.runtime.other_caches import POCL
from ocl4dnn.runtime.process import claim_process, keeping_signal_handlers
from ocl4dnn.runtime.programs import Programs
from ocl4dnn.runtime.threads import usable_cores
from ocl4dnn.runtime.tuning import TuningStore

_CLANG_RUNTIMES = ("Intel(R) OpenCL", POCL)
_FITTED_PTX_LEVEL = 90
_SC_LEVEL1_DCACHE_SIZE = 188
_TESTED_CPU_DRIVERS = {"Intel(R) OpenCL": "2026.", POCL: "3.1", "Oclgrind": ""}
"""How the version begins of each driver that all tests have passed on."""
_SHORTAGES = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.OUT_OF_RESOURCES,
)


class DriverWarning(RuntimeWarning):
    """A kernel was set aside because of the driver. The results are right, but may take longer."""


class Device:
    def __init__(self, device: cl.Device, context: cl.Context | None = None) -> None:
        claim_process()
        self.handle = device
        with keeping_signal_handlers():
            self.context = context or cl.Context([device])
        self.name = describe(device)
        versions = device.platform.version, device.driver_version, device.version
        # Virtual machines give processors with different instruction sets one name.
        self.fingerprint = " | ".join([self.name, *versions, f"{device.native_vector_width_float} lanes"])
        self.capabilities = own = _capabilities(device)
        self.shares_memory = bool(device.host_unified_memory)
        self.alignment = device.mem_base_addr_align // 8
        self._takes_pointers = _has_system_memory(device)
        self.allocates_late = self.shares_memory and device.platform.name == POCL
        """Whether a plain buffer gets its memory at the first launch, where a shortage would abort the process."""
        self.understates_limits = "cl_nv_device_attribute_query" in device.extensions
        """NVIDIA's driver gives 256 as every kernel's limit, yet fits the registers to a required size."""
        tested = _TESTED_CPU_DRIVERS.get(device.platform.name) if not self.capabilities.is_gpu else None
        self.is_trusted = self.capabilities.ptx_level == _FITTED_PTX_LEVEL or (
            tested is not None and device.driver_version.startswith(tested) and platform.machine() == "x86_64"
        )
        """On any other device each program must prove itself first: see engine/proofs.py."""
        # A CPU's chain has no such proof, and holds assembly. What is trusted and can prefetch is a real x86 processor.
        if self.is_trusted and own.prefetch and sys.platform == "linux":
            self.capabilities = dataclasses.replace(own, chain_groups=own.compute_units)
        self.verdicts: dict[str, bool] = {}
        self._warned_of: set[str] = set()
        self.programs = Programs(self.context, device, self.fingerprint)
        self.tuning = TuningStore(self.fingerprint)

    @property
    def takes_pointers(self) -> bool:
        """Whether kernels can use any memory of the host as it is, with no buffer and no transfer."""
        return self.shares_memory and self._takes_pointers

    def new_queue(self, *, profiling: bool = False) -> cl.CommandQueue:
        claim_process()
        properties: Any = cl.command_queue_properties.PROFILING_ENABLE if profiling else 0
        return cl.CommandQueue(self.context, self.handle, properties)

    def posing_as(self, **capabilities: Any) -> "Device":
        """This device with other capabilities, to run kernels meant for other hardware."""
        other = copy.copy(self)
        other.capabilities = dataclasses.replace(self.capabilities, **capabilities)
        return other

    def warn_once(self, subject: str, message: str) -> None:
        if subject not in self._warned_of:
            self._warned_of.add(subject)
            warnings.warn(f"{message}; `ocl4dnn doctor` says more", DriverWarning, stacklevel=2)

    def explain(self, error: cl.Error | MemoryError) -> Error:
        if isinstance(error, cl.MemoryError) or getattr(error, "code", None) in _SHORTAGES:
            return OutOfMemory(f"{self.name} is out of memory; try a smaller batch or input ({error})")
        if isinstance(error, MemoryError):
            return OutOfMemory(f"the host is out of memory; try a smaller batch or input ({error})")
        return Error(f"OpenCL failed on {self.name}: {error}")

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """A context that turns the driver's exceptions into ours."""
        claim_process()
        try:
            yield
        except (cl.Error, MemoryError) as error:
            raise self.explain(error) from error


def describe(device: cl.Device) -> str:
    return f"{device.name.strip()} ({device.platform.name.strip()})"


def is_gpu(device: cl.Device) -> bool:
    # A simulator claims every type at once.
    return bool(device.type & cl.device_type.GPU) and not device.type & cl.device_type.CPU


def _has_system_memory(device: cl.Device) -> bool:
    """Only of CPUs, since it has not been tried on a GPU."""
    try:
        return not is_gpu(device) and bool(device.svm_capabilities & cl.device_svm_capabilities.FINE_GRAIN_SYSTEM)
    except (cl.Error, AttributeError):  # the driver, or PyOpenCL's build, is for OpenCL 1.2
        return False


def _capabilities(device: cl.Device) -> Capabilities:
    extensions = device.extensions.split()
    gpu = is_gpu(device)
    width = 4 if gpu else min(max(device.native_vector_width_float, 4), 16)
    level = 0
    if "cl_nv_device_attribute_query" in extensions:
        level = ptx_level(device.name, device.compute_capability_major_nv, device.compute_capability_minor_nv)
    sub_groups = "cl_khr_subgroups" in extensions or "cl_intel_subgroups" in extensions
    units = device.max_compute_units
    traits: Any = gpu_traits(device.vendor, units) if gpu else _cpu_traits(units)
    return Capabilities(
        is_gpu=gpu,
        **traits,
        has_fitted_costs=not gpu or level == _FITTED_PTX_LEVEL,
        vector_width=width,
        vector_registers=32 if width == 16 or platform.machine().lower() in ("aarch64", "arm64") else 16,
        max_group_size=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        local_memory=device.local_mem_size,
        sub_groups=sub_groups,
        sub_group_size=_sub_group_size(device, extensions) if sub_groups else 0,
        half_arithmetic="cl_khr_fp16" in extensions,
        prefetch=device.type & ~cl.device_type.DEFAULT == cl.device_type.CPU
        and device.platform.name in _CLANG_RUNTIMES,
        ptx_level=level,
        chain_groups=units if level == _FITTED_PTX_LEVEL else 0,  # their tiles need its local memory
        exact_division=bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
    )


def _cpu_traits(units: int) -> dict[str, int]:
    """OpenCL does not tell the size of the first cache, so outside glibc the usual one is assumed."""
    traits = {"compute_units": min(units, usable_cores())}
    if "CS_GNU_LIBC_VERSION" in getattr(os, "confstr_names", ()):
        traits["first_cache"] = max(os.sysconf(_SC_LEVEL1_DCACHE_SIZE), Capabilities.first_cache)
    return traits


def _sub_group_size(device: cl.Device, extensions: list[str]) -> int:
    if "cl_intel_required_subgroup_size" in extensions:
        return 16  # the one size that all of Intel's devices offer
    if "cl_amd_device_attribute_query" in extensions:
        with contextlib.suppress(cl.Error, AttributeError):
            return int(device.wavefront_width_amd)
    return 0
