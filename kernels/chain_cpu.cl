// Runs many brief launches in one, on a CPU. A task is one work-item of a launch, whose kernel is called as a function.
// Each worker owns the same part of every launch, so that it finds what it wrote in its own cache. When that is done
// it takes what the others have not begun. A worker therefore waits only for tasks that are running, and the chain
// ends however few of the workers get a core.
//
// The counters are zero before and after. Their buffer also holds the constants' addresses: see `locate`.
// Constants: BUFFERS, and X86_LINUX, which is false only in a simulator.
#include "common.h"

typedef struct {
    uint4 item, grid;
} Chained;

#define kernel NOINLINE
#define CARVE(type, name, count) local type *name = 0  // only kernels that are never called here have such arrays
#define get_global_id(axis) (size_t)chained.item.s##axis
#define get_group_id get_global_id
#define get_global_size(axis) (size_t)chained.grid.s##axis
#include "chain_table.h"
#undef get_global_id
#undef get_global_size

#define BUSY_POLLS 32  // about a microsecond
#define DENORMALS_ARE_ZERO 0x8040  // bits of the float mode
#define FINISHED_TASKS COUNTER(0)
#define FINISHED_WORKERS COUNTER(1)
#define NEXT_TASK(owner) COUNTER(2 + (owner))
#define ADDRESSES(workers) ((global ulong *)NEXT_TASK(workers))

#define INT(at) record->arguments[at]
#define CONSTANT(at) (global void *)addresses[INT(at)]

typedef struct {
    int kind, flushes_denormals;
    int awaited, first_task, tasks;  // tasks are numbered through the chain, and `awaited` is the first of this phase
    int grid[4];
    int arguments[RECORD_WORDS - HEADER_WORDS];
} Record;

// PoCL 5's compiler crashes on assembly in a kernel's own body, so these functions are not inlined.
#if X86_LINUX
#define ASSEMBLY __asm__ volatile
#else
#define ASSEMBLY(...)
#endif

NOINLINE int float_mode(void) {
    int mode = 0;
    ASSEMBLY("stmxcsr %0" : "=m"(mode));
    return mode;
}

// A runtime sets the mode for a whole launch, and here each task needs that of its own program.
NOINLINE void set_float_mode(int mode) { ASSEMBLY("ldmxcsr %0" ::"m"(mode) : "memory"); }

// The thread that is awaited may have lost its core, so a longer wait calls Linux's sched_yield. Intel's compiler
// cannot be told which registers that changes. They are saved on the stack, past the red zone.
NOINLINE void await_tasks(volatile global int *finished, int awaited) {
    for (int polls = 0; polls < BUSY_POLLS && *finished < awaited; ++polls) ASSEMBLY("pause");
    while (*finished < awaited)
        ASSEMBLY("lea -128(%%rsp), %%rsp; push %%rax; push %%rcx; push %%r11; mov $24, %%eax; syscall;"
                 "pop %%r11; pop %%rcx; pop %%rax; lea 128(%%rsp), %%rsp" ::: "memory");
}

// The next task before `end` that nobody has taken, or else `end`.
INLINE int take_task(volatile global int *next, int begin, int end) {
    for (;;) {
        const int seen = *next, task = max(seen, begin);
        if (task >= end) return end;
        if (atomic_cmpxchg(next, seen, task + 1) == seen) return task;
    }
}

INLINE void run_task(uint index, const global Record *record, global void *buffers[], const global ulong *addresses) {
    const uint4 grid = (uint4)(record->grid[0], record->grid[1], record->grid[2], 1);
    const Chained chained = {(uint4)(index % grid.x, index / grid.x % grid.y, index / grid.x / grid.y, 0), grid};
    switch (record->kind) { EACH_KERNEL(CALL_IF_WANTED) }
}

__kernel __attribute__((__reqd_work_group_size__(1, 1, 1), __vec_type_hint__(float16))) void chain(
    TENSOR(volatile int, counters), TENSOR(const Record, table), int launches EACH_BUFFER(DECLARE_BUFFER)) {
    global void *buffers[BUFFERS];
    EACH_BUFFER(LIST_BUFFER)
    const int worker = get_global_id(0), workers = get_global_size(0);
    const int mode = float_mode();
    for (const global Record *record = table; record < table + launches; ++record) {
        await_tasks(FINISHED_TASKS, record->awaited);
        set_float_mode(record->flushes_denormals ? mode | DENORMALS_ARE_ZERO : mode);
        int done = 0;
        for (int turn = 0; turn < workers; ++turn) {
            const int owner = (worker + turn) % workers;
            const int begin = record->first_task + CEIL_DIV((long)record->tasks * owner, workers);
            const int end = record->first_task + CEIL_DIV((long)record->tasks * (owner + 1), workers);
            for (int task; begin < end && (task = take_task(NEXT_TASK(owner), begin, end)) < end; ++done)
                run_task(task - record->first_task, record, buffers, ADDRESSES(workers));
        }
        if (done) atomic_add(FINISHED_TASKS, done);
    }
    set_float_mode(mode);
    if (atomic_inc(FINISHED_WORKERS) == workers - 1)  // the last to leave clears up
        for (int index = 0; index < 2 + workers; ++index) *COUNTER(index) = 0;
}

// A kernel can take only so many buffers. On a CPU a buffer never moves, so a chain can keep its address.
__kernel __attribute__((__reqd_work_group_size__(1, 1, 1))) void locate(
    global int *counters, int workers, int index, const global char *values) {
    ADDRESSES(workers)[index] = (ulong)values;
}
