// What the layers are measured against: a copy, an empty launch, and plain kernels in which each work-item of a
// fixed grid strides over the outputs (for softmax, over the lines).
// Constants: WIDTH, the floats that a copy moves at once, RUN, the vectors that one work-item copies, and CACHE_HINTS.
#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)

typedef PASTE(float, WIDTH) floats;

kernel void copy(const global floats *restrict source, global floats *restrict target) {
    for (int i = get_global_id(0) * RUN; i < (get_global_id(0) + 1) * RUN; ++i) {
#if CACHE_HINTS
        __builtin_prefetch((const global char *)(source + i + 64), 0, 2);
        __builtin_nontemporal_store(source[i], target + i);
#else
        target[i] = source[i];
#endif
    }
}

kernel void nothing(global float *target) {}

kernel void pool(const global float *source, global float *target, global int *mask, int count, int height, int width,
                 int rows, int columns, int kernel_h, int kernel_w, int stride, int pad, int is_max, int has_mask) {
    for (int output = get_global_id(0); output < count; output += get_global_size(0)) {
        const global float *plane = source + output / columns / rows * height * width;
        const int top = output / columns % rows * stride - pad, left = output % columns * stride - pad;
        float sum = 0.0f, most = -FLT_MAX;
        int where = -1;
        for (int y = max(top, 0); y < min(top + kernel_h, height); ++y) {
            for (int x = max(left, 0); x < min(left + kernel_w, width); ++x) {
                const float value = plane[y * width + x];
                sum += value;
                if (value > most) most = value, where = y * width + x;
            }
        }
        const int area = min(kernel_h, height + pad - top) * min(kernel_w, width + pad - left);
        target[output] = is_max ? most : sum / area;
        if (has_mask) mask[output] = where;
    }
}

kernel void softmax(const global float *source, global float *target, int lines, int length, int inner) {
    for (int line = get_global_id(0); line < lines; line += get_global_size(0)) {
        const int first = line / inner * length * inner + line % inner, end = first + length * inner;
        float most = -FLT_MAX, sum = 0.0f;
        for (int i = first; i < end; i += inner) most = fmax(most, source[i]);
        for (int i = first; i < end; i += inner) sum += exp(source[i] - most);
        for (int i = first; i < end; i += inner) target[i] = exp(source[i] - most) / sum;
    }
}
