"""How fast a device can copy and multiply at best."""

from ocl4dnn.engine.trial import Trial
from ocl4dnn.ops.base import Launch, per_element
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.source import specialise

_FLOATS = 1 << 24
_CHAINS = 12
_RUNS = 5


def peak_rates(device: Device) -> tuple[float, float]:
    """Bytes read and written in a second, and floating-point operations in a second."""
    own = device.capabilities
    width, run, steps, items = (4, 1, 2000, 2048) if own.is_gpu else (own.vector_width, 4096, 500_000, 4)
    kind = "kernel" if own.is_gpu else "CPU_KERNEL"
    program = specialise("rates.cl", WIDTH=width, CHAINS=_CHAINS, STEPS=steps, RUN=run, RATE_KERNEL=kind)
    op = Pointwise(Tensor.new((_FLOATS,)), Tensor.new((_FLOATS,)))
    trial, tensors = Trial(op, device, {}), [op.source, op.target]

    def seconds(kernel: str, count: int) -> float:
        launch = per_element(program, kernel, tensors, count, own)
        entrant = trial.enter([launch if own.is_gpu else Launch(program, kernel, tensors, (count,), (1,))])
        return max(min(trial.seconds(entrant) for _ in range(_RUNS)), 1e-9)

    items *= own.compute_units
    copying, multiplying = seconds("copy_rate", _FLOATS // width // run), seconds("multiply_rate", items)
    return 8 * _FLOATS / copying, 2 * items * _CHAINS * steps * width / multiplying
