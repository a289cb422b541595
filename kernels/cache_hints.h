// Hints to a CPU's caches. OpenCL's own prefetch() does nothing on the CPU runtimes.
// Constants: CACHE_HINTS, whether Clang's built-ins for the cache work.
#ifndef CACHE_HINTS_H
#define CACHE_HINTS_H

#if CACHE_HINTS
#define STORE_PAST_CACHE(value, pointer) __builtin_nontemporal_store(value, pointer)
#define PREFETCH(pointer) __builtin_prefetch((const global char *)(pointer), 0, 2)
#define PREFETCH_CLOSE(pointer) __builtin_prefetch((const global char *)(pointer), 0, 3)  // into the first level
#define PREFETCH_ONCE(pointer) __builtin_prefetch((const global char *)(pointer), 0, 0)  // and past the others
#else
#define STORE_PAST_CACHE(value, pointer) (*(pointer) = (value))
#define PREFETCH(pointer)
#define PREFETCH_CLOSE(pointer)
#define PREFETCH_ONCE(pointer)
#endif

#endif
