// For kernels that rank scores, in a work-group or on a CPU in one work-item. Constants: GROUP.
#include "common.h"

#if GROUP == 1
#define RANKING_KERNEL CPU_KERNEL
#define SHARED private
#define SYNC()
#define ITEM 0
#define ADD(counter, value) (*(counter) += (value))
#define CLAIM(counter) ((*(counter))++)
#else
#define RANKING_KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
#define SHARED local
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define ITEM ((int)get_local_id(0))
#define ADD(counter, value) atomic_add(counter, value)
#define CLAIM(counter) atomic_inc(counter)
#endif

#define FOR_EACH(i, first, end) for (int i = (first) + ITEM; i < (end); i += GROUP)

// Bits that sort like the score. They are not 0 for any number.
INLINE uint in_order(float score) {
    const int bits = as_int(score + 0.0f);
    return bits ^ ((bits >> 31) | INT_MIN);
}
