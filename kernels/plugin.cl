// The entry to a plugin's kernel. It gives that kernel plain pointers, lets the compiler check its arguments, and
// holds back the work-items that only fill up the last group.
//
// One work-item owns whatever the plugin's kernel gives it.
//
// generated.h     the plugin's source
// OCL4DNN_KERNEL  the name of its kernel
// OCL4DNN_TAKES   this kernel's parameters after the grid, each with a comma before it
// OCL4DNN_PASSES  the arguments of the plugin's kernel
// OCL4DNN_TYPES   the types that its parameters must have
// OCL4DNN_PADDED  1 if the launch may be larger than the grid
// OCL4DNN_LOCAL   floats of local memory, which the plugin's kernel gets last if there are any
//
// A kernel that another calls cannot portably declare local memory. As a plain function, it is told so when built.
#define kernel static
#define __kernel static
#line 1
#include "generated.h"
#undef kernel
#undef __kernel

kernel void ocl4dnn_entry(int4 ocl4dnn_grid OCL4DNN_TAKES) {
#if OCL4DNN_PADDED
    if (get_global_id(0) >= ocl4dnn_grid.x) return;
#endif
#if OCL4DNN_LOCAL
    local float ocl4dnn_local[OCL4DNN_LOCAL];
    OCL4DNN_KERNEL(OCL4DNN_PASSES, ocl4dnn_local);
#else
    OCL4DNN_KERNEL(OCL4DNN_PASSES);
#endif
}

// A call converts a wrong pointer with a mere warning. A second declaration must agree with the first.
void OCL4DNN_KERNEL(OCL4DNN_TYPES);  // const global float * to read, global float * to write, then the scalars
