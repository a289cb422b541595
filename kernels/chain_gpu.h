// What a kernel needs to run as a function in a GPU's chain: see chain_gpu.cl.
// Constants: PTX. Without it the chain is fit only for a device whose caches agree with each other, such as a CPU.
#include "common.h"

#define CHAIN_GROUP 256
#define MOST_POLLS (1 << 26)  // about half a minute

typedef struct {
    uint2 group;  // in the kernel's own grid
    local char *room;
    volatile global int *finished;  // counts the tasks of the phase before
    int awaited;
} Chained;

#if PTX
INLINE int acquire(volatile global int *counter) {
    int value;
    __asm__ volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
    return value;
}
#define RELEASE(counter) __asm__ volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(counter) : "memory")
#define GIVE_UP() __asm__ volatile("trap;")
#define PREFETCH_LINE(pointer) __asm__ volatile("prefetch.global.L2 [%0];" ::"l"(pointer))
#else
#define acquire(counter) atomic_or(counter, 0)
#define RELEASE(counter) atomic_inc(counter)
#define GIVE_UP()
#define PREFETCH_LINE(pointer)
#endif

// Only a fault of the hardware can make a wait long. The launch then fails, and the device is free again.
INLINE void await_tasks(volatile global int *finished, int awaited) {
    if (get_local_id(0) == 0 && awaited)
        for (int polls = 0; acquire(finished) < awaited; ++polls)
            if (polls == MOST_POLLS) GIVE_UP();
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
}

#undef AWAIT_INPUTS
#define AWAIT_INPUTS() await_tasks(chained.finished, chained.awaited)
#define CARVE(type, name, count)                   \
    local type *name = (local type *)chained.room; \
    chained.room += CEIL_DIV(sizeof(type) * (count), 128) * 128

// An input changes while the chain runs, so no load of it may move before the wait, or use a cache for constants.
#define restrict
#define kernel INLINE
#define get_group_id(axis) chained.group.s##axis
#define get_global_id(axis) (chained.group.s0 * CHAIN_GROUP + (uint)get_local_id(axis))
