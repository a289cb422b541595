"""Hopper's own instructions. NVIDIA's driver compiles source for a target that lacks them, but loads PTX for any."""

import re

OPTION = "-DFOR_HOPPER"
"""It marks a program that holds such instructions as comments."""
_COMMENTED, _TARGET = b"// wgmma.", re.compile(rb"^\.target sm_90a?\b", re.MULTILINE)


def retargeted(binary: bytes) -> bytes | None:
    """The program with those instructions in force, or None if it is not the PTX that this takes."""
    ptx, targets = _TARGET.subn(b".target sm_90a", binary)
    return ptx.replace(_COMMENTED, _COMMENTED[3:]) if targets == 1 and _COMMENTED in ptx else None
