"""What a check must know of a net's passes, besides their results."""

from typing import NamedTuple

from ocl4dnn.net import Net


class Kernel(NamedTuple):
    name: str
    """The OpenCL functions, and the candidate that they belong to."""
    layers: list[int]
    """The positions of the layers that it computes. It stores the result of the last."""


def kernels_of_last_pass(net: Net) -> list[Kernel]:
    stages = [stage for plan in next(reversed(net._passes.values())).plans for stage in plan.routine.stages]
    return [
        Kernel(
            f"{' + '.join(dict.fromkeys(bound.kernel.function_name for bound in stage.kernels))} ({stage.candidate})",
            list(dict.fromkeys(origin.position for origin in stage.op.origins)),
        )
        for stage in stages
        if stage.kernels
    ]


def kernel_names(kernels: list[Kernel], position: int) -> list[str]:
    return list(dict.fromkeys(kernel.name for kernel in kernels if position in kernel.layers))


def forget_states(net: Net) -> None:
    """Recurrent layers start the next pass from zeros, as they do in a new net."""
    for node in net._graph.nodes:
        node.states.forget()
