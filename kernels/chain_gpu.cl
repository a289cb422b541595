// Runs many brief launches in one, on a GPU. Each is cut into tasks. A phase holds those that need only earlier ones.
// A work-group takes the next task, waits until the phase before has ended, and calls the task's kernel as a function.
// Tasks are taken in order, so whatever one waits for is already running, however few groups the device has room for.
//
// `table` holds the launches' records and then, for each task, where its record is. plan/chains_gpu.py writes it.
// `counters` are zero before and after: one for the tasks taken, and one for each phase's finished ones.
// Constants: BUFFERS, LOCAL_BYTES, and that of chain_gpu.h.
#include "chain_gpu.h"
#include "chain_table.h"

typedef struct {
    int kind, phase, awaited, first_task;
    int groups, groups_across, tasks;
    int first_line, end_line;  // of the constants that this launch brings into the cache for the next phase
    int arguments[RECORD_WORDS - HEADER_WORDS];
} Record;

#define INT(at) record.arguments[at]
#define CONSTANT(at) (global void *)(constants + INT(at) * (size_t)LINE_BYTES)

__kernel __attribute__((__reqd_work_group_size__(CHAIN_GROUP, 1, 1))) void chain(
    TENSOR(volatile int, counters), TENSOR(const int, table), TENSOR(char, constants), int launches, int tasks,
    int phases, int last_phase_tasks EACH_BUFFER(DECLARE_BUFFER)) {
    local char room[LOCAL_BYTES] __attribute__((aligned(128)));
    local Record record __attribute__((aligned(16)));
    global void *local buffers[BUFFERS];
    local int2 taken;
    const int item = get_local_id(0);
    if (item == 0) {
        EACH_BUFFER(LIST_BUFFER)
    }
    for (;;) {
        // The first work-item may still be reporting the last task, so one that does not keep step with it asks.
        if (item == CHAIN_GROUP - 1) {
            const int task = atomic_inc(COUNTER(0));
            taken = (int2)(task, table[launches * RECORD_WORDS + min(task, tasks - 1)]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (taken.s0 >= tasks) break;
        if (item < RECORD_WORDS) ((local int *)&record)[item] = table[taken.s1 + item];
        barrier(CLK_LOCAL_MEM_FENCE);
        const int share = taken.s0 - record.first_task, phase = record.phase;
        const int first_line = record.first_line + share * CHAIN_GROUP + item;
        for (int line = first_line; line < record.end_line; line += record.tasks * CHAIN_GROUP)
            PREFETCH_LINE(constants + line * (size_t)LINE_BYTES);
        for (int group = share, more = true; more;) {
            const uint2 place = (uint2)(group % (uint)record.groups_across, group / (uint)record.groups_across);
            const Chained chained = {place, room, COUNTER(phase), group == share ? record.awaited : 0};
            switch (record.kind) { EACH_KERNEL(CALL_IF_WANTED) }
            group += record.tasks;
            more = group < record.groups;
            barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        }
        if (item == 0) RELEASE(COUNTER(phase + 1));
    }
    // Each group takes one number too many, and the last of those finds all others gone.
    const bool is_last = taken.s0 == tasks + get_num_groups(0) - 1;
    await_tasks(COUNTER(phases), is_last ? last_phase_tasks : 0);
    if (is_last)
        for (int index = item; index <= phases; index += CHAIN_GROUP) *COUNTER(index) = 0;
}
