// Puts each value of a plane where its mask points, among zeros. Of several for one place the last wins, and an
// index of -1 points nowhere. A plane's `faults` is 1 if it has any other index outside the plane, otherwise 0.
// A work-group of GROUP items owns one plane. Constants: MASK_TYPE, GROUP, and IN_BLOB: indices count from
// the first plane.
#include "common.h"

#define FOR_EACH(i, end) for (int i = get_local_id(0); i < (end); i += GROUP)

#if GROUP == 1
CPU_KERNEL
#else
kernel
#endif
void unpool(TENSOR(const float, source), TENSOR(const MASK_TYPE, mask), int count, global float *target,
            int target_offset, int places, TENSOR(float, faults)) {
    const int plane = get_group_id(0);
    source += source_offset + plane * count;
    mask += mask_offset + plane * count;
    target += target_offset + plane * places;
    faults += faults_offset + plane;
    if (get_local_id(0) == 0) *faults = 0.0f;
#if GROUP == 1
    int cleared = 0;
    for (; cleared + 16 <= places; cleared += 16) STORE(float, 16, (float16)0.0f, target + cleared);
    for (; cleared < places; ++cleared) target[cleared] = 0.0f;
#define PUT(place, i) target[place] = source[i]
#else
    // Each place first holds the highest index that points to it, so that the winner does not depend on timing.
    global int *winners = (global int *)target;
    FOR_EACH(i, places) winners[i] = -1;
    barrier(CLK_GLOBAL_MEM_FENCE);
#define PUT(place, i) atomic_max(winners + place, i)
#endif
    bool fault = false;
    FOR_EACH(i, count) {
        const int first = IN_BLOB ? plane * places : 0;
        const bool inside = mask[i] >= first && mask[i] < first + places;
        if (inside) PUT(clamp((int)mask[i] - first, 0, places - 1), i);
        fault |= !inside && mask[i] != -1;
    }
    if (fault) atomic_xchg((global int *)faults, as_int(1.0f));
#if GROUP > 1
    barrier(CLK_GLOBAL_MEM_FENCE);
    FOR_EACH(i, places) winners[i] = winners[i] < 0 ? 0 : as_int(source[winners[i]]);
#endif
}
