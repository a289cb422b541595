// How a chain's kernel reads the arguments of a launch from its `record`, which plan/chains.py writes.
// generated.h holds the kernels as functions, EACH_KERNEL and EACH_BUFFER.
#define reqd_work_group_size(x, y, z) unused
#define vec_type_hint(type) unused
#include "generated.h"

#define RECORD_WORDS 128
#define HEADER_WORDS 9
#define LINE_BYTES 128
#define COUNTER(index) (counters + (index) * (LINE_BYTES / 4))

#define FLOAT(at) as_float(INT(at))
#define BUFFER(at) buffers[INT(at)]
#define DECLARE_BUFFER(index) , TENSOR(void, buffer##index)
#define LIST_BUFFER(index) buffers[index] = buffer##index;
#define CALL_IF_WANTED(index, call) \
    case index: call; break;
