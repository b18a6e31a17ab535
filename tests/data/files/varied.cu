// Kernels that between them make the kinds of instruction that the diff must understand.
typedef unsigned long long u64;

__constant__ float weights[8] = {1, 2, 3, 4, 5, 6, 7, 8};
__device__ int counter = 7;
__device__ int* where = &counter;

__device__ __noinline__ float2 turn(float x, float y, int n) {
  for (int i = 0; i < n; i++) { float t = x * y + i; y = x - y; x = t; }
  return make_float2(x, y);
}
__device__ __noinline__ int twice(int x) { return x > 9 ? x * 2 : x + counter; }

extern "C" __global__ void calls(float* x, int* n, double* d) {
  int i = threadIdx.x;
  float2 a = turn(x[i], x[i + 1], n[0]);
  float2 b = turn(a.y, x[i] / x[2], twice(n[1]));
  x[i] = a.x + b.x * b.y + weights[3];
  d[i] = d[i] / d[1];
  if (n[2]) printf("first %d", i);
  if (n[3]) printf("second %d", *where);
}

extern "C" __global__ void loops(float* x, const float* __restrict__ w, volatile int* flag, int n) {
  __shared__ float tile[64];
  int i = threadIdx.x;
  float sum = 0;
  while (*flag == 0) {}
#pragma unroll 1
  for (int k = 0; k < n; k++) {
    tile[i] = x[k * 64 + i];
    __syncthreads();
#pragma unroll 1
    for (int j = 0; j < i; j++) {
      if (tile[j] < 0) break;
      sum += tile[j] * w[j] * weights[j & 7];
    }
    __syncthreads();
  }
  switch (n) {
    case 0: x[1] = 4; break;
    case 1: x[2] += 1;
    case 2: x[7] *= 3; break;
    case 3: x[9] = x[3]; break;
    case 4: sum = -sum; break;
    case 5: x[12] -= x[1]; break;
  }
  x[i] = sum;
}

extern "C" __global__ void atomics(int* p, u64* q, float* f, double* d) {
  __shared__ int bins[32];
  __shared__ u64 wide;
  int i = threadIdx.x, v = p[i];
  bins[i & 31] = 0;
  v += __syncthreads_count(v > 3);
  v += atomicAdd(&bins[v & 31], v) + atomicCAS(&bins[1], v, i) + atomicCAS(&wide, q[2], v);
  for (int step = 2; step; step /= 2) v += __shfl_down_sync(~0u, v, step);
  if (__ballot_sync(~0u, v > 0) & 1) atomicMax(p + i, v);
  __threadfence();
  q[i] = atomicCAS(q, q[1], (u64)v * q[3]) + atomicCAS(p + 1, v, i) + __activemask();
  f[i] = atomicAdd(f + v, 1.5f) + atomicAdd(d + v, d[i]);
}

extern "C" __global__ void textures(cudaTextureObject_t t, cudaSurfaceObject_t s, float* x) {
  int i = threadIdx.x;
  float4 a = tex2D<float4>(t, x[i], x[i + 1]);
  float b = tex3D<float>(t, a.x, a.y, x[2]) + tex1Dfetch<float>(t, i);
  float2 c = tex2DLod<float2>(t, a.z, b, a.w);
  float4 g = tex2Dgather<float4>(t, c.x, c.y, 1);
  float2 old = surf2Dread<float2>(s, i * 8, 3);
  surf2Dwrite(make_float4(g.x + old.x, g.y, g.z * old.y, g.w), s, i * 16, (int)b);
  x[i] = tex2DGrad<float>(t, a.x, b, c, old) + tex2DLayered<float>(t, b, g.x, i);
}
