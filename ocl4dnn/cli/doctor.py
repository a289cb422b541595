"""Check every family of kernels on a device, and print what a bug report needs."""

import argparse
import platform
from importlib.metadata import version

from ocl4dnn import __version__
from ocl4dnn.cli import FAILED, printing
from ocl4dnn.cli.options import add_json_option
from ocl4dnn.errors import Error, for_command
from ocl4dnn.runtime.cache import cache_folder
from ocl4dnn.runtime.device import Device, describe
from ocl4dnn.runtime.discovery import list_devices, open_device
from ocl4dnn.runtime.memory import format_bytes
from ocl4dnn.tuning.doctor import Finding, examine
from ocl4dnn.tuning.rates import peak_rates

_LONGEST_FAULT = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", metavar="D", help="an index from `ocl4dnn devices`, gpu, cpu, or part of a name")
    add_json_option(parser)


def main(args: argparse.Namespace) -> int:
    libraries = ", ".join(f"{name} {version(name)}" for name in ("pyopencl", "numpy", "protobuf"))
    facts = [("ocl4dnn", __version__), ("Python", f"{platform.python_version()}, {libraries}")]
    facts += [("System", platform.platform()), ("Cache", str(cache_folder()))]
    facts += [
        ("Found", f"{describe(own)}, {own.version.strip()}, driver {own.driver_version}") for own in list_devices()
    ]
    try:
        device = open_device(args.device)
    except Error:
        if not args.json:
            printing.facts(facts)  # they matter most when nothing works
        raise
    findings = list(examine(device))
    try:
        with device.explained():
            copying, computing = peak_rates(device)
        peaks = f"copies {copying / 1e9:.3g} GB/s, computes {computing / 1e9:.4g} GFLOP/s"
    except Error as error:
        copying, computing, peaks = 0.0, 0.0, for_command(error)
    facts += [("Device", device.name), ("Limits", _limits(device)), ("At best", peaks)]
    facts += [("Driver", "tested by us" if device.is_trusted else "not tested by us, so each program proves itself")]
    faults = sum(bool(finding.fault) for finding in findings)
    if args.json:
        rates = {"copy_bytes_per_second": copying, "flops_per_second": computing}
        printing.print_json(
            {"facts": facts, **rates, "kernels": [item._asdict() for item in findings], "passed": not faults}
        )
    else:
        printing.facts(facts)
        print()
        rows = (_row(finding, copying, computing) for finding in findings)
        printing.table(["Work", "Kernel", ">ms", ">Of copy", ">Of FMA", "Verdict"], rows, wrap=True)
        print()
        printing.line(f"{faults} of {len(findings)} checks failed" if faults else f"All {len(findings)} checks passed")
    return FAILED if faults else 0


def _limits(device: Device) -> str:
    own, handle = device.capabilities, device.handle
    extras = [name for name in ("cl_khr_fp16", "cl_khr_subgroups", "cl_intel_subgroups") if name in handle.extensions]
    memory = f"{format_bytes(own.local_memory)} local, {format_bytes(handle.global_mem_size)} in all"
    return ", ".join([f"{handle.max_compute_units} units", f"groups of {own.max_group_size}", memory, *extras])


def _row(finding: Finding, copying: float, computing: float) -> list[printing.Cell]:
    verdict = printing.Styled(
        " ".join(finding.fault.split())[:_LONGEST_FAULT] or "ok", "red" if finding.fault else "green"
    )
    if not (finding.seconds and copying):
        return [finding.work, finding.kernel, "", "", "", verdict]
    shares = (
        f"{amount / finding.seconds / best:.0%}"
        for amount, best in ((finding.nbytes, copying), (finding.flops, computing))
    )
    return [finding.work, finding.kernel, printing.milliseconds(finding.seconds), *shares, verdict]
