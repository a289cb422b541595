"""List the OpenCL devices, best first. A * marks the one that is used when none is named."""

import argparse
import contextlib
from typing import Any

from ocl4dnn.cli import printing
from ocl4dnn.cli.options import add_json_option
from ocl4dnn.errors import Error
from ocl4dnn.runtime.device import describe, is_gpu
from ocl4dnn.runtime.discovery import list_devices, open_device
from ocl4dnn.runtime.internals import cl
from ocl4dnn.runtime.memory import format_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_option(parser)


def main(args: argparse.Namespace) -> int:
    default = None
    with contextlib.suppress(Error):  # raised again below, once the choices have been shown
        default = open_device().handle
    devices = [_describe(index, handle, handle == default) for index, handle in enumerate(list_devices())]
    if args.json:
        printing.print_json({"devices": devices})
    elif devices:
        printing.table([">#", "Device", "Kind", ">Units", ">Memory", "Driver"], map(_row, devices), wrap=True)
        for device in devices:
            if device["fault"]:
                printing.line(printing.Styled(f"Device {device['index']} does not work: {device['fault']}", "red"))
    open_device()
    return 0


def _describe(index: int, handle: cl.Device, default: bool) -> dict[str, Any]:
    fault = None
    try:
        open_device(handle)
    except Error as error:
        fault = " ".join(str(error).split())
    return {
        "index": index,
        "name": describe(handle),
        "kind": "gpu" if is_gpu(handle) else "cpu",
        "compute_units": handle.max_compute_units,
        "memory_bytes": handle.global_mem_size,
        "driver": handle.driver_version,
        "default": default,
        "fault": fault,
    }


def _row(device: dict[str, Any]) -> list[printing.Cell]:
    return [
        f"{'* ' if device['default'] else ''}{device['index']}",
        printing.Styled(device["name"], "bold" if device["default"] else ""),
        device["kind"].upper(),
        str(device["compute_units"]),
        format_bytes(device["memory_bytes"]),
        printing.dim(device["driver"]),
    ]
