"""Pool, ROIPool and Softmax between a program's own kernels. It owns the queue, and no array visits the host.

python examples/pyopencl_pipeline.py
"""

import numpy as np
import pyopencl as cl
import pyopencl.array

from ocl4dnn.layers import Pool, ROIPool, Softmax

SIDE = 64
SOURCE = """
kernel void paint(global float *planes, global const float2 *spots) {
    const int x = get_global_id(0), y = get_global_id(1), plane = get_global_id(2), side = get_global_size(0);
    planes[(plane * side + y) * side + x] = 8.0f * exp(-distance((float2)(x, y), spots[plane]) / 4.0f);
}

kernel void likeliest(global int *best, global const float *prob, int classes) {
    const global float *row = prob + get_global_id(0) * classes;
    int found = 0;
    for (int i = 1; i < classes; i++) found = row[i] > row[found] ? i : found;
    best[get_global_id(0)] = found;
}
"""


def main() -> None:
    context = cl.create_some_context(interactive=False)
    queue = cl.CommandQueue(context)
    program = cl.Program(context, SOURCE).build()

    # Three planes with a bright spot each, and a region (image, x1, y1, x2, y2) around each spot, in another order.
    spots = cl.array.to_device(queue, np.float32([[10, 12], [50, 20], [30, 52]]))
    regions = cl.array.to_device(queue, np.float32([[0, 20, 40, 40, 62], [0, 0, 0, 20, 24], [0, 40, 8, 62, 30]]))
    planes = cl.array.empty(queue, (1, len(spots), SIDE, SIDE), np.float32)
    program.paint(queue, (SIDE, SIDE, len(spots)), None, planes.data, spots.data)

    # A layer runs on the queue of the arrays that it is given, and returns arrays on that queue.
    halved = Pool(kernel_size=2, stride=2)(planes)
    scores = ROIPool(pooled_h=1, pooled_w=1, spatial_scale=0.5)(halved, regions)
    prob = Softmax(axis=1)(scores)

    best = cl.array.empty(queue, len(regions), np.int32)
    program.likeliest(queue, best.shape, None, best.data, prob.data, np.int32(len(spots)))
    print("the plane that is brightest in each region:", *best.get())


if __name__ == "__main__":
    main()
