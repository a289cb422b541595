"""The layers for sequences that text detectors and recognisers use."""

import math
from collections.abc import Sequence

import numpy as np

from ocl4dnn.layers.base import Count, Layer, Param
from ocl4dnn.layers.convolution import product
from ocl4dnn.layers.recurrent import MOST_STEPS
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Array, Derived, filled
from ocl4dnn.ops.ctc import DecodeGreedily
from ocl4dnn.ops.pointwise import copy
from ocl4dnn.ops.recurrence import Recurrence
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape


def _one_sequence(steps: int, sequences: int) -> Tensor:
    """A `cont` that is 0 at the first step and 1 afterwards."""
    return Tensor.of(Derived((steps,), _after_first, (steps,))).broadcast((steps, sequences))


def _after_first(steps: int) -> Array:
    return np.arange(steps) > 0


@register("Lstm")
class Lstm(Layer):
    """CTPN's LSTM, which orders its blobs differently and starts each pass from zeros."""

    param_field = "lstm_param"

    def params(self, bottom: Sequence[Shape]) -> list[Param]:
        units, filler = self.param.num_output, self.stated("weight_filler")
        return [
            Param("input weights", (4 * units, math.prod(bottom[0][2:])), filler),
            Param("recurrent weights", (4 * units, units), filler),
            Param("bias", (4 * units,), self.stated("bias_filler")),
        ]

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        shape = bottom[0]
        if not self.param.num_output:
            self.fail("lstm_param needs a num_output of at least 1")
        if len(shape) < 3 or not 0 < shape[0] <= MOST_STEPS or 0 in shape[2:]:
            self.fail(f"the bottom must be T x N x ..., with 1 to {MOST_STEPS:,} steps, but is {format_shape(shape)}")
        return [(*shape[:2], self.param.num_output)]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        steps, sequences, units = top[0].shape
        drive, cells = Tensor.new((steps, sequences, 4 * units)), Tensor.new(top[0].shape)
        zeros = Tensor.of(filled((1, sequences, units), 0.0))
        return [
            product(bottom[0], drive, self.weights(0), self.weights(2)),
            Recurrence(drive, _one_sequence(steps, sequences), (zeros, zeros), (top[0], cells), self.weights(1)),
        ]


@register("ContinuationIndicator")
class ContinuationIndicator(Layer):
    """Makes LSTM's `cont`, for `batch_size` sequences or for as many as one axis of a bottom has."""

    param_field = "continuation_indicator_param"
    bottoms = Count(most=1)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        param = self.param
        if not param.time_step or not (param.HasField("axis") if bottom else param.batch_size):
            self.fail("it needs a positive time_step, and either a positive batch_size or a bottom and its axis")
        return [(param.time_step, bottom[0][self.require_axis(param.axis, bottom[0])] if bottom else param.batch_size)]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        return [copy(_one_sequence(*top[0].shape), top[0])]


@register("CTCGreedyDecoder")
class CTCGreedyDecoder(Layer):
    """From T x N x C scores and a T x N `cont` to N x T x 1 x 1 labels. A second top is minus their scores' sum.

    Without `cont` it is caffe_ocr's, whose sequences take all steps and whose blank is by default the first class.
    """

    param_field = "ctc_decoder_param"
    bottoms = Count(least=1, most=2)
    tops = Count(least=1, most=2)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        scores, going = (*bottom, bottom[0][:2])[:2]
        if len(scores) < 3 or math.prod(scores[3:]) != 1 or going[:2] != scores[:2] or math.prod(going[2:]) != 1:
            self.fail(f"the bottoms must be T x N x C and T x N, not {format_shape(scores)} and {format_shape(going)}")
        if max(self.param.blank_index, 0) >= scores[2]:
            self.fail(f"blank_index must be one of the {scores[2]} classes")
        return [(scores[1], length, 1, 1) for length in (scores[0], 1)[: self.top_count]]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        scores = bottom[0].reshape(*bottom[0].shape[:3])
        going = bottom[1] if len(bottom) == 2 else Tensor.of(filled(scores.shape[:2], 1.0))
        index = self.param.blank_index if len(bottom) == 2 else self.stated("blank_index") or 0
        blank = index if index >= 0 else scores.shape[2] - 1
        costs = top[1] if len(top) == 2 else Tensor.new(scores.shape[1:2])
        return [DecodeGreedily(scores, going, top[0], costs, blank, self.param.ctc_merge_repeated)]
