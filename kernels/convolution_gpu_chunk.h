// A chunk is the sixteen bytes in which a vector of WIDTH values passes through local memory: 4 floats or 8 halves.

typedef VECTOR(WIDTH) Vector;

#if WIDTH == 8
#define as_chunk to_eight_halves
#define from_chunk from_eight_halves
INLINE Vector as_vector(const float *x) { return (float8)(x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]); }
#else
#define as_chunk as_uint4
#define from_chunk as_float4
INLINE Vector as_vector(const float *x) { return (float4)(x[0], x[1], x[2], x[3]); }
#endif
