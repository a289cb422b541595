"""The contestants of the GPU benchmark. Each prepares in a process of its own, and is timed with the GPU to itself."""

import contextlib
import functools
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.cases import Case, load_case, relative_error

OURS, HOST_TO_HOST = "ocl4dnn", "ocl4dnn from the host"
_AGREEMENT = 1e-2
_WARM_PASSES = 3
"""The third builds the chains, as a CUDA graph is captured beforehand."""
_SECONDS = 0.1
"""For the passes of one setting. A pass that takes longer is timed once."""


class Setting(NamedTuple):
    contestant: str
    precision: str
    batch: int


class Result(NamedTuple):
    seconds: float
    output: Any
    remark: str = ""


Runs = Iterator[tuple[Setting, Callable[[], Result]]]


def pictures(case: Case, batch: int) -> Any:
    """Different pictures in the range of the case's own."""
    (sample,) = case.inputs.values()
    values = np.random.default_rng(batch).random((batch, *sample.shape[1:]), np.float32)
    return values * np.ptp(sample) + sample.min()


def seconds_per_pass(start: Callable[[], Any], wait: Callable[[], Any] = lambda: None) -> float:
    """The median by the host's clock, from the call until the result is ready."""
    times: list[float] = []
    while sum(times) < _SECONDS:
        begin = time.perf_counter()
        start()
        wait()
        times.append(time.perf_counter() - begin)
    return statistics.median(times)


def _joined(outputs: Iterable[Any]) -> Any:
    return np.hstack([array.reshape(len(array), -1) for array in outputs])


def ours(folder: Path, precisions: Sequence[str], batches: Sequence[int]) -> Runs:
    import pyopencl.array

    def on_device(net: Any, feed: dict[str, Any]) -> Result:
        seconds = seconds_per_pass(lambda: net.forward_on_device(**feed), net.queue.finish)
        return Result(seconds, _joined(x.get() for x in net.forward_on_device(**feed).values()), net.device)

    def from_host(net: Any, feed: dict[str, Any]) -> Result:
        return Result(seconds_per_pass(lambda: net.forward(**feed)), _joined(net.forward(**feed).values()))

    for precision in precisions:
        case = load_case(folder, device="gpu", precision=precision)
        net = case.net
        for batch in batches:
            array = pictures(case, batch)
            feed = {net.inputs[0]: pyopencl.array.to_device(net.queue, array)}
            for _ in range(_WARM_PASSES):
                net.forward_on_device(**feed)
            net.queue.finish()
            yield Setting(OURS, precision, batch), functools.partial(on_device, net, feed)
            if precision == "fp32":
                for _ in range(_WARM_PASSES):
                    net.forward(**{net.inputs[0]: array})
                yield Setting(HOST_TO_HOST, precision, batch), functools.partial(from_host, net, {net.inputs[0]: array})


def pytorch(folder: Path, precisions: Sequence[str], batches: Sequence[int]) -> Runs:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # many of these processes run at once
    import torch

    from benchmarks.torch_graph import cudnn_fused, folded_nodes, to_torch

    case = load_case(folder)
    nodes = folded_nodes(case.net)
    torch.set_grad_enabled(False)

    def placer(precision: str, layout: Any) -> Callable[[Any], Any]:
        def place(array: Any) -> Any:
            tensor = torch.from_numpy(array).to("cuda", torch.float16 if precision == "fp16" else torch.float32)
            return tensor.contiguous(memory_format=layout) if tensor.ndim == 4 else tensor

        return place

    def allow_tf32(precision: str) -> None:
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"

    def in_layout(forward: Callable[[Any], Any], x: Any, name: str) -> Result:
        forward(x)  # cuDNN tries its algorithms now
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = forward(x)
        return Result(seconds_per_pass(graph.replay, torch.cuda.synchronize), y.float().cpu().numpy(), name)

    def fastest(precision: str, variants: list[Any]) -> Result:
        allow_tf32(precision)
        torch.set_grad_enabled(False)
        torch.backends.cudnn.benchmark, results = True, []
        for variant in variants:
            with contextlib.suppress(RuntimeError):  # cuDNN has no fused form of some convolutions
                results.append(in_layout(*variant))
        # The compiler gets some nets wrong, such as AlexNet with channels last. The first form is the plainest.
        right = (own for own in results if relative_error(own.output, results[0].output) <= _AGREEMENT)
        return min(right, key=lambda result: result.seconds)

    def alone(precision: str, variants: list[Any]) -> Result:
        """cuDNN remembers its choices for each thread, and those so far were made while others used the GPU."""
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(fastest, precision, variants).result()

    for precision in precisions:
        places = {"NCHW": placer(precision, torch.contiguous_format), "NHWC": placer(precision, torch.channels_last)}
        forms = {"plain": nodes, "cuDNN-fused": cudnn_fused(nodes)}
        functions = {
            (form, name): to_torch(case.net, own, places[name]) for form, own in forms.items() for name in places
        }
        # The compiler chooses its own layouts inside, so one for the input is enough.
        usual = "NCHW" if precision == "fp32" else "NHWC"
        compiled = {name: torch.compile(functions["plain", name], dynamic=False) for name in places}
        allow_tf32(precision)
        for batch in batches:
            inputs = {name: place(pictures(case, batch)) for name, place in places.items()}
            variants = [(function, inputs[key[1]], ", ".join(key)) for key, function in functions.items()]
            want = functions["plain", usual](inputs[usual]).float().cpu()
            for name in sorted(places, key=usual.__ne__):  # the other layout only if the compiler gets that one wrong
                variants.append((compiled[name], inputs[name], f"compiled, {name}"))
                if relative_error(compiled[name](inputs[name]).float().cpu(), want) <= _AGREEMENT:
                    break
            torch.cuda.empty_cache()
            yield Setting("PyTorch", precision, batch), functools.partial(alone, precision, variants)


def opencv(folder: Path, precisions: Sequence[str], batches: Sequence[int]) -> Runs:
    os.environ.update(
        OPENCV_DNN_OPENCL_ALLOW_ALL_DEVICES="1", OPENCV_OPENCL_DEVICE=":GPU:0", OPENCV_OPENCL_RUNTIME="libOpenCL.so.1"
    )
    case = load_case(folder)
    import cv2

    if not cv2.ocl.useOpenCL():
        raise RuntimeError("OpenCV finds no GPU")

    def run(net: Any, array: Any) -> Result:
        outputs = []

        def forward() -> None:
            net.setInput(array)
            outputs[:] = [net.forward()]

        return Result(
            seconds_per_pass(forward), outputs[0], f"{cv2.__version__} on {cv2.ocl.Device.getDefault().name()}"
        )

    with tempfile.TemporaryDirectory() as scratch:
        case.save_weights(Path(scratch, "net.caffemodel"))
        for batch in batches:
            net = cv2.dnn.readNetFromCaffe(str(case.prototxt), str(Path(scratch, "net.caffemodel")))
            net.setPreferableTarget(cv2.dnn.DNN_TARGET_OPENCL)
            net.setInput(array := pictures(case, batch))
            net.forward()
            yield Setting("OpenCV", "fp32", batch), functools.partial(run, net, array)


CONTESTANTS = {OURS: ours, "PyTorch": pytorch, "OpenCV": opencv}
