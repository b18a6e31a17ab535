"""Launches whose memory traffic Nsight Compute has counted. benchmarks/counters.py records them."""

import math
from collections import defaultdict

import numpy as np

from codediff import call
from codediff.analysis.accesses import total
from examples import everyday_kernels, transposes

# One pattern a line. `volatile` keeps each access as it is written.
PATTERNS = """
extern "C" __global__ void patterns(float* x, double* d, float4* v, char* c, int* index, float* out) {
  __shared__ __align__(16) float tile[4096];
  volatile float* narrow = tile; volatile double* wide = (double*) tile; volatile char* bytes = (char*) tile;
  int t = threadIdx.x, lane = t % 32, i = blockIdx.x * blockDim.x + t;
  float s = 0; float4 q;
  s += x[i + 1];
  s += x[2 * i];
  s += x[i / 2];
  s += x[i / 8 * 64];
  s += x[blockIdx.x];
  s += x[i ^ 31];
  s += x[index[i]];
  s += d[i];
  s += d[3 * i];
  s += c[i];
  s += c[4 * i];
  q = v[i]; s += q.x + q.y + q.z + q.w;
  q = v[2 * i + 1]; s += q.x + q.y + q.z + q.w;
  if (lane < 5) s += x[16 * i];
  if (lane % 2) s += x[i + 4096];
  atomicAdd(out + 4 * i, s);
  atomicAdd(out + lane / 4, s);
  for (int j = t; j < 4096; j += 256) tile[j] = s;
  __syncthreads();
  s += narrow[2 * t];
  s += narrow[3 * t];
  s += narrow[32 * (lane / 4)];
  s += narrow[7];
  s += bytes[t];
  s += bytes[8 * t];
  s += wide[t];
  s += wide[2 * t];
  s += wide[16 * lane];
  s += wide[t / 2];
  s += wide[lane % 16];
  s += wide[lane / 16 * 16];
  s += wide[5];
  q = ((float4*) tile)[t]; s += q.x + q.y + q.z + q.w;
  q = ((float4*) tile)[2 * t + 1]; s += q.x + q.y + q.z + q.w;
  q = ((float4*) tile)[8 * lane + 2]; s += q.x + q.y + q.z + q.w;
  q = ((float4*) tile)[lane / 16 * 8 + 3]; s += q.x + q.y + q.z + q.w;
  q = ((float4*) tile)[lane / 16 * 4 + 4]; s += q.x + q.y + q.z + q.w;
  q = ((float4*) tile)[lane % 8 + 512]; s += q.x + q.y + q.z + q.w;
  q = ((float4*) tile)[lane / 2 + 640]; s += q.x + q.y + q.z + q.w;
  q = ((float4*) tile)[900]; s += q.x + q.y + q.z + q.w;
  for (int k = 0; k < 32; k++) s += tile[32 * lane + 1024 + k];
  if (lane < 8) s += narrow[32 * lane];
  if (lane < 8) s += wide[lane];
  __syncthreads();
  narrow[4 * t] = s;
  wide[t / 2] = s;
  wide[4 * t] = s;
  atomicAdd((int*) tile + 2 * t, index[t]);
  atomicAdd((int*) tile + lane / 4, index[t + 1]);
  out[i] = s;
}
"""


def patterns():
    rng, n = np.random.default_rng(0), 64 * 256
    arrays = [np.zeros(16 * n, dtype) for dtype in (np.float32, np.float64, np.float32, np.int8)]
    index = (np.arange(n) + rng.integers(0, 256, n)).astype(np.int32)
    return call(PATTERNS)[64, 256](*arrays, index, np.zeros(4 * n, np.float32))


def everyday(name):
    kernel, grid, block, arguments = everyday_kernels.CASES[name]()
    return call(kernel)[grid, block](*arguments)


LAUNCHES = {
    **{name: lambda name=name: everyday(name) for name in everyday_kernels.CASES},
    **{
        name: lambda name=name: transposes.launch(getattr(transposes, name), 1024)
        for name in ("naive", "tiled", "padded")
    },
    "patterns": patterns,
}


def errors(stats, counted):
    """By source line and space: how far the predicted traffic, or its ideal, is from the counters'."""
    groups = defaultdict(list)
    for access in stats.accesses:
        groups[access.source.text.strip(), access.space].append(access)
    found = {key: math.inf for key, group in groups.items() if total(group)[0]}
    for line, space, *counts in counted:
        predicted = (stats._compilation.launch.warps * count for count in total(groups[line, space]))
        found[line, space] = max(
            abs(ours / theirs - 1) for ours, theirs in zip(predicted, counts, strict=True)
        )
    return found
