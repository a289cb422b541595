// The elementwise steps that follow a kernel's own work, applied before its result is stored.
// End the kernel's parameters with EPILOGUE_PARAMS, and call EPILOGUE on each vector of EPILOGUE_WIDTH channels.
// `pixel` counts through the batch; `channel` is a multiple of the width. ops/steps.py writes generated.h.
#include "common.h"
#include "generated.h"

#ifdef FLOORED  // a ReLU, or with a `least` of minus infinity, nothing
#define EPILOGUE_PARAMS , float least
#define EPILOGUE_ARGS , least
#define EPILOGUE(value, pixel, channel) at_least(value, least)
INLINE VECTOR(EPILOGUE_WIDTH) at_least(VECTOR(EPILOGUE_WIDTH) x, float least) { return x < least ? least : x; }
#else

// How far an operand moves with the pixel.
#define PER_CHANNEL 0
#define PER_PIXEL 1

#define DECLARE_OPERAND(name, type, kind) , TENSOR(const type, name), int name##_pitch
#define PASS_OPERAND(name, type, kind) , name, name##_offset, name##_pitch
#define READ_OPERAND(name, type, kind) \
    , LOAD_ALIGNED(type, EPILOGUE_WIDTH, name + name##_offset + kind * pixel * name##_pitch + channel)

#define EPILOGUE_PARAMS EACH_OPERAND(DECLARE_OPERAND)
#define EPILOGUE_ARGS EACH_OPERAND(PASS_OPERAND)
#define EPILOGUE(value, pixel, channel) apply_epilogue(value, pixel, channel EPILOGUE_ARGS)

INLINE VECTOR(EPILOGUE_WIDTH) apply_epilogue(VECTOR(EPILOGUE_WIDTH) x, int pixel, int channel EPILOGUE_PARAMS) {
    return PASTE(steps, EPILOGUE_WIDTH)(x EACH_OPERAND(READ_OPERAND));
}
#endif
