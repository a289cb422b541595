"""What the samples must reach: every file and kernel in `kernels/`, and every candidate that an op names."""

import re

from tests.conftest import ROOT

_KERNEL = re.compile(r"(?:\bkernel|KERNEL)\b[^;{}]*?\bvoid (\w+)\(")
_NOT_CODE = re.compile(r"//.*|^\s*#\s*define.*", re.MULTILINE)
_CANDIDATE = re.compile(r'"((?:cpu|gpu)_\w+|universal)"')
_NOT_FOR_OPS = {"probe.cl", "rates.cl"}
_NEED_SUB_GROUPS = {"convolution_gpu_shuffles.cl", "convolution_gpu_picture.cl"}  # which the simulator lacks


def gaps(launched, kernels=ROOT / "kernels"):
    """In words. `launched` holds a `Launched` for each kernel that ran."""
    texts = {path.name: path.read_text(encoding="utf-8") for path in kernels.iterdir() if path.suffix in (".cl", ".h")}
    ran = {(file, item.kernel) for item in launched for file in _with_headers(item.file, texts)}
    for file, text in sorted(texts.items()):
        if file not in _NOT_FOR_OPS | _NEED_SUB_GROUPS:
            if file not in {file for file, _ in ran}:
                yield f"no sample uses kernels/{file}"
            names = set(_KERNEL.findall(_NOT_CODE.sub("", text)))
            yield from (f"no sample runs {name} of kernels/{file}" for name in sorted(names) if (file, name) not in ran)
    yield from _missing_candidates(launched)


def _with_headers(file, texts):
    headers = (name for name in re.findall(r'#include "(.+)"', texts[file]) if name in texts)
    return {file}.union(*(_with_headers(name, texts) for name in headers))


def _missing_candidates(launched):
    for path in sorted((ROOT / "ocl4dnn" / "ops").rglob("*.py")):
        family, text = path.relative_to(ROOT / "ocl4dnn" / "ops").parts[0].removesuffix(".py"), path.read_text("utf-8")
        # A module that defines no op lends its candidates to another's.
        has_op = path.parent.name != "ops" or re.search(r"^class \w+\((Op|Following)\)", text, re.MULTILINE)
        ran = {item.candidate for item in launched if not has_op or item.module.split(".")[2] == family}
        if "Candidate(" in text and path.name != "base.py":
            for name in sorted(set(_CANDIDATE.findall(text)) - ran):
                yield f"no sample runs the candidate {name} of {path.relative_to(ROOT)}"
