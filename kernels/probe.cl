// Built once for each device, to show that its compiler takes the headers of our kernels. It is never launched.
#include "common.h"

kernel void probe(TENSOR(float, out)) { STORE(float, 4, (float4)1.0f, out + out_offset + 4 * get_global_id(0)); }
