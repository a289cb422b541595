"""Chooses among the convolution kernels for a GPU."""

from collections.abc import Iterator
from operator import attrgetter

from ocl4dnn.ops.base import Candidate
from ocl4dnn.ops.convolution import gpu_direct, gpu_gemm, gpu_shuffles, gpu_winograd
from ocl4dnn.ops.convolution.gpu_program import Offer
from ocl4dnn.ops.convolution.spec import ConvolutionSpec
from ocl4dnn.runtime.capabilities import Capabilities

_KINDS = (
    gpu_direct.depthwise_offers,
    gpu_gemm.offers,
    gpu_winograd.offers,
    gpu_direct.direct_offers,
    gpu_shuffles.offers,
)
_CONTENDERS = 10
_HOPELESS = 2
"""An offer that is expected to take this many times as long as the best is not worth a try."""
_TRIFLING_TIME = 10
"""Microseconds. The host needs as long for a launch, so tuning gains nothing."""


def all_offers(op: ConvolutionSpec, device: Capabilities) -> list[Offer]:
    return [offer for offers in _KINDS for offer in offers(op, device)]


def candidates(op: ConvolutionSpec, device: Capabilities) -> Iterator[Candidate]:
    """The offers that may well be the fastest, in the order of their expected times."""
    offers = sorted(all_offers(op, device), key=attrgetter("cost")) if op.source.size and op.target.size else []
    if not offers:
        return
    best = offers[0].cost
    by_tile: dict[str, Offer] = {}
    for offer in offers:
        by_tile.setdefault(offer.name.partition("_cuts")[0], offer)
    likely = list(by_tile.values())[: _CONTENDERS if best > _TRIFLING_TIME else 2]
    for offer in likely if device.has_fitted_costs else by_tile.values():
        if offer.cost <= _HOPELESS * best or not device.has_fitted_costs:
            yield Candidate(offer.name, offer.launches)
