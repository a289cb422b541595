"""What a check must know of a net's passes, besides their results."""

from typing import NamedTuple

from ocl4dnn.net import Net, executor_of


class Kernel(NamedTuple):
    name: str
    """The OpenCL functions, and the candidate that they belong to."""
    layers: list[int]
    """The positions of the layers that it computes. It stores the result of the last."""


def kernels_of_last_pass(net: Net) -> list[Kernel]:
    return [
        Kernel(
            f"{' + '.join(dict.fromkeys(own.kernel.function_name for own in bound.kernels))} ({bound.candidate})",
            list(dict.fromkeys(origin.position for origin in bound.op.origins)),
        )
        for bound in executor_of(net).last_ops()
        if bound.kernels
    ]


def kernel_names(kernels: list[Kernel], position: int) -> list[str]:
    return list(dict.fromkeys(kernel.name for kernel in kernels if position in kernel.layers))


def forget_states(net: Net) -> None:
    """Recurrent layers start the next pass from zeros, as they do in a new net."""
    for node in executor_of(net).graph.nodes:
        node.states.forget()
