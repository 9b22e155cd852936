// All that depends on CUDA: its headers, launches, and whatever is not plain C++ or a built-in function.
// The emulator in the tests has its own cuda_runtime.h, and its own versions of the functions under #ifdef.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "kernels/cuda/runtime.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline_primitives.h>

#define COPPICE_CUDA_UNROLL _Pragma("unroll")
#define COPPICE_CUDA_UNROLL_4 _Pragma("unroll 4")

namespace coppice::cuda {

// The block's shared memory, of the size that the launch asked for.
__device__ inline void* shared_base() {
  extern __shared__ __align__(16) unsigned char memory[];
  return memory;
}

// For one wide load or store. `address` must be aligned for Wide.
template <class Wide>
__device__ Wide& wide_at(const void* address) {
  return *static_cast<Wide*>(const_cast<void*>(address));
}

// Starts copying 16 aligned bytes from global to shared memory. A thread waits for its own copies.
__device__ inline void copy_async(void* shared, const void* global) {
  __pipeline_memcpy_async(shared, global, 16);
}

__device__ inline void wait_for_copies() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
}

__device__ inline float widen_f16(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }

// Two values rounded to nearest even, the first in the low half.
__device__ inline uint32_t narrow_to_f16(float first, float second) {
  const __half2_raw pair = __floats2half2_rn(first, second);
  return pair.x | uint32_t{pair.y} << 16;
}

__device__ inline uint32_t narrow_to_bf16(float first, float second) {
  const __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
  return pair.x | uint32_t{pair.y} << 16;
}

// A warp's sums[16, 8] += a[16, 16] * b[16, 8], from pairs of bf16. With g = lane / 4 and t = 2 * (lane % 4):
//   a    holds (g, t), (g + 8, t), (g, t + 8), (g + 8, t + 8), each with the next column
//   b    holds (t, g), (t + 8, g), each with the next row
//   sums holds (g, t), (g, t + 1), (g + 8, t), (g + 8, t + 1)
__device__ inline void mma_bf16(const uint32_t (&a)[4], const uint32_t (&b)[2], float (&sums)[4]) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

}  // namespace coppice::cuda
#else
#include <emulated_platform.h>
#endif

namespace coppice::cuda {

constexpr int kWarpLanes = 32;

// Blocks have one dimension, and whole warps.
__device__ inline int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ inline int thread_count() { return static_cast<int>(blockDim.x); }
__device__ inline int lane_index() { return thread_index() % kWarpLanes; }
__device__ inline int warp_index() { return thread_index() / kWarpLanes; }
__device__ inline int warp_count() { return thread_count() / kWarpLanes; }
// Among all threads of a grid with one dimension.
__device__ inline size_t grid_thread() { return size_t{blockIdx.x} * blockDim.x + threadIdx.x; }

template <class T>
__device__ T* shared_memory() {
  return static_cast<T*>(shared_base());
}

struct Stream {
  cudaStream_t handle;
  size_t max_shared_bytes;  // of one block
};

struct Launch {
  const char* name;
  dim3 blocks;  // may be empty
  int threads;
  size_t shared_bytes = 0;
};

template <class... Parameters, class... Arguments>
void launch(const Stream& stream, const Launch& shape, void (*kernel)(Parameters...),
            const Arguments&... arguments) {
  if (shape.blocks.x == 0 || shape.blocks.y == 0 || shape.blocks.z == 0) return;
  if (shape.shared_bytes > stream.max_shared_bytes) {
    throw Error("UNAVAILABLE", std::string(shape.name) + " needs " + std::to_string(shape.shared_bytes) +
                                   " bytes of shared memory at this size, and the GPU has " +
                                   std::to_string(stream.max_shared_bytes));
  }
  constexpr size_t kSharedBytesUnasked = size_t{48} << 10;
  if (shape.shared_bytes > kSharedBytesUnasked) {
    // Always the most there is: the setting belongs to the process, where another engine may need more.
    checked(shape.name, [&] {
      return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  static_cast<int>(stream.max_shared_bytes));
    });
  }
  cudaLaunchConfig_t config{};
  config.gridDim = shape.blocks;
  config.blockDim = dim3(shape.threads);
  config.dynamicSmemBytes = shape.shared_bytes;
  config.stream = stream.handle;
  checked(shape.name, [&] { return cudaLaunchKernelEx(&config, kernel, arguments...); });
}

// For kernels in which a thread, or a warp, takes one item by itself.
constexpr int kItemBlockThreads = 128;

inline Launch thread_for_each(const char* name, size_t items) {
  return {name, dim3(static_cast<unsigned>((items + kItemBlockThreads - 1) / kItemBlockThreads)),
          kItemBlockThreads};
}

inline Launch warp_for_each(const char* name, size_t items) {
  return thread_for_each(name, items * kWarpLanes);
}

}  // namespace coppice::cuda
