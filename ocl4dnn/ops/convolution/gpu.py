"""Chooses among the convolution kernels for a GPU."""

from collections.abc import Iterator
from operator import attrgetter
from typing import TYPE_CHECKING

from ocl4dnn.ops.base import Candidate
from ocl4dnn.ops.convolution import gpu_direct, gpu_gemm, gpu_winograd
from ocl4dnn.ops.convolution.gpu_program import Offer
from ocl4dnn.runtime.capabilities import Capabilities

if TYPE_CHECKING:
    from ocl4dnn.ops.convolution.op import Convolution

_KINDS = ((gpu_direct.depthwise_offers, 2), (gpu_gemm.offers, 2), (gpu_winograd.offers, 1), (gpu_direct.direct_offers, 1))
"""Each with the number of its offers that become candidates."""


def all_offers(op: "Convolution", device: Capabilities) -> list[Offer]:
    return [offer for offers, _ in _KINDS for offer in offers(op, device)]


def candidates(op: "Convolution", device: Capabilities) -> Iterator[Candidate]:
    """The most promising of each kind, in the order of their expected times."""
    if not op.source.size or not op.target.size:
        return
    by_cost = attrgetter("cost")
    best = [offer for offers, count in _KINDS for offer in sorted(offers(op, device), key=by_cost)[:count]]
    for offer in sorted(best, key=by_cost):
        yield Candidate(offer.name, offer.launches)
