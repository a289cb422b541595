"""Two layer types that ocl4dnn lacks: an activation, and a layer with a kernel of its own."""

import math

from ocl4dnn import plugins


@plugins.register("Snake", fields={"frequency": 1.0})
class Snake(plugins.Activation):
    """A periodic activation."""

    param_field = "snake_param"
    expression = "x + pown(sin(frequency * x), 2) / frequency"

    def setup(self):
        if self.param.frequency == 0:
            self.fail("frequency must not be 0")


MAXOUT = """
// One work-item owns one value of y. PIECES is a build-time constant.
kernel void maxout(const global float *x, global float *y, int plane) {
    const int index = get_global_id(0);
    const global float *first = x + index / plane * PIECES * plane + index % plane;
    float best = first[0];
    for (int piece = 1; piece < PIECES; piece++) best = fmax(best, first[piece * plane]);
    y[index] = best;
}
"""


@plugins.register("Maxout", fields={"pieces": 2})
class Maxout(plugins.Layer):
    """Keeps the largest of each run of `pieces` channels."""

    param_field = "maxout_param"

    def reshape(self, bottom):
        self.require_axis(1, bottom[0])
        batch, channels, *rest = bottom[0]
        if self.param.pieces < 1 or channels % self.param.pieces:
            self.fail(f"{channels} channels cannot be cut into runs of {self.param.pieces}")
        return [(batch, channels // self.param.pieces, *rest)]

    def lower(self, bottom, top):
        plane = math.prod(top[0].shape[2:])
        constants = {"PIECES": self.param.pieces}
        return [plugins.launch(MAXOUT, "maxout", reads=bottom, writes=top, scalars=[plane], constants=constants)]
