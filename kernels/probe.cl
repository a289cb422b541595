// Built once for each device, to show that its compiler works. It is never launched.

kernel void probe(global float *out) {
    out[get_global_id(0)] = 1.0f;
}
