// Reductions across a warp or a block. Every thread must take part, and all get the same bits.
#pragma once

#include "kernels/cuda/platform.h"

namespace coppice::cuda {

constexpr unsigned kAllLanes = 0xffffffffU;

template <class T, class Combine>
__device__ T warp_reduce(T value, const Combine& combine) {
  COPPICE_CUDA_UNROLL for (int distance = kWarpLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

template <class T>
__device__ T warp_sum(T value) {
  return warp_reduce(value, [](T a, T b) { return a + b; });
}

// Ignores NaN.
__device__ inline float warp_max(float value) {
  return warp_reduce(value, [](float a, float b) { return fmaxf(a, b); });
}

// The sum over the lanes before this one.
template <class T>
__device__ T warp_sum_before(T value) {
  COPPICE_CUDA_UNROLL for (int distance = 1; distance < kWarpLanes; distance *= 2) {
    const T earlier = __shfl_up_sync(kAllLanes, value, distance);
    if (lane_index() >= distance) value += earlier;
  }
  const T before = __shfl_up_sync(kAllLanes, value, 1);
  return lane_index() == 0 ? 0 : before;
}

// The last lane for which `holds` is true, or -1.
__device__ inline int last_lane_where(bool holds) {
  return kWarpLanes - 1 - __clz(static_cast<int>(__ballot_sync(kAllLanes, holds ? 1 : 0)));
}

// Lives in shared memory.
class BlockReducer {
 public:
  __device__ double sum(double value) {
    return across_warps(warp_sum(value), [](double a, double b) { return a + b; });
  }
  __device__ float max(float value) {
    return static_cast<float>(across_warps(warp_max(value), [](double a, double b) { return fmax(a, b); }));
  }

 private:
  template <class Combine>
  __device__ double across_warps(double value, const Combine& combine) {
    if (lane_index() == 0) of_warp_[warp_index()] = value;
    __syncthreads();
    double result = of_warp_[0];
    for (int warp = 1; warp < warp_count(); ++warp) result = combine(result, of_warp_[warp]);
    __syncthreads();
    return result;
  }

  double of_warp_[kWarpLanes];
};

}  // namespace coppice::cuda
