// Stands in for CUDA's header of this name, so that a C++ compiler builds the .cu files as they are. It has
// only what they use. See docs/reference/cuda.md for what the emulator finds, and what it cannot.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "device_memory.h"
#include "grid.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming, performance-enum-size): CUDA's
// names

#define CUDART_VERSION 13000
#define __global__
#define __device__
#define __launch_bounds__(...)
#define __syncthreads() emulator::sync_block({__FILE__, __LINE__})
#define __syncwarp() emulator::sync_warp({__FILE__, __LINE__})

using dim3 = emulator::Extent;
inline const dim3& threadIdx = emulator::thread_index;
inline const dim3& blockIdx = emulator::block_index;
inline const dim3& blockDim = emulator::block_size;

template <class T>
T __shfl_sync(unsigned mask, T value, int source, emulator::Site site = {}) {
  return emulator::exchange(mask, value, site)[source & 31];
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance, emulator::Site site = {}) {
  return __shfl_sync(mask, value, emulator::lane() ^ distance, site);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance, emulator::Site site = {}) {
  return __shfl_sync(mask, value, emulator::lane() - (emulator::lane() >= distance ? distance : 0), site);
}

inline unsigned __ballot_sync(unsigned mask, int vote, emulator::Site site = {}) {
  const auto votes = emulator::exchange(mask, vote, site);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= (votes[lane] != 0 ? 1U : 0U) << lane;
  return ballot;
}

// A thread runs until it waits for others, so nothing can come between a read and a write.
template <class T>
T atomicAdd(T* target, T value) {
  return std::exchange(*target, *target + value);
}

template <class T>
T atomicMin(T* target, T value) {
  return std::exchange(*target, value < *target ? value : *target);
}

template <class T>
T atomicMax(T* target, T value) {
  return std::exchange(*target, value > *target ? value : *target);
}

inline int __clz(int value) { return std::countl_zero(static_cast<uint32_t>(value)); }
inline int __clzll(long long value) { return std::countl_zero(static_cast<uint64_t>(value)); }
inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInsufficientDriver = 35,
  cudaErrorLaunchFailure = 719,  // for every fault; cudaGetErrorString() describes the last
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
constexpr unsigned cudaStreamNonBlocking = 1;

// Every call has finished when it returns, so streams hold nothing.
using cudaStream_t = struct Unused*;

struct cudaDeviceProp {
  char name[256];
  int major;
  int minor;
  int multiProcessorCount;
  size_t totalGlobalMem;
  size_t sharedMemPerBlockOptin;
};

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

const char* cudaGetErrorString(cudaError_t status);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device);
cudaError_t cudaMemGetInfo(size_t* free, size_t* total);
cudaError_t cudaMalloc(void** data, size_t bytes);
cudaError_t cudaFree(void* data);
cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaMemcpy2DAsync(void* target, size_t target_pitch, const void* source, size_t source_pitch,
                              size_t row_bytes, size_t rows, cudaMemcpyKind kind, cudaStream_t stream);

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* /*stream*/, unsigned /*flags*/) {
  return cudaSuccess;
}
inline cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t /*stream*/) { return cudaSuccess; }
inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }

namespace emulator {

cudaError_t allow_shared_bytes(const void* kernel, int bytes);
// `arguments` are the bytes of each, with the padding zeroed.
cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel,
                   std::initializer_list<std::span<const std::byte>> arguments,
                   const std::function<void()>& body);

template <class T>
std::span<const std::byte> significant_bytes([[maybe_unused]] T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&value);
  return std::as_bytes(std::span(&value, 1));
#else
  return {};
#endif
}

}  // namespace emulator

template <class... Parameters>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Parameters...), cudaFuncAttribute /*attribute*/, int bytes) {
  return emulator::allow_shared_bytes(reinterpret_cast<const void*>(kernel), bytes);
}

template <class... Parameters>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               std::type_identity_t<Parameters>... arguments) {
  return emulator::launch(*config, reinterpret_cast<const void*>(kernel),
                          {emulator::significant_bytes(arguments)...}, [&] { kernel(arguments...); });
}

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming, performance-enum-size)
