// The runtime calls, with the limits of an A100.
#include "cuda_runtime.h"

#include <cstring>
#include <map>
#include <mutex>
#include <string>

namespace emulator {
namespace {

constexpr size_t kDeviceBytes = size_t{256} << 20;
constexpr size_t kDefaultSharedBytes = size_t{48} << 10;
constexpr size_t kMaxSharedBytes = size_t{163} << 10;
constexpr size_t kMaxArgumentBytes = 4096;

struct Device {
  std::mutex mutex;
  DeviceMemory memory;
  std::map<const void*, size_t> shared_bytes;  // that a kernel has been allowed
};

// Destroyed at exit, as CUDA's own state is.
Device& device() {
  static Device instance;
  return instance;
}

thread_local std::string last_fault;

void require(bool holds, const char* otherwise) {
  if (!holds) throw Fault(otherwise);
}

template <class Body>
cudaError_t call(const Body& body) {
  const std::lock_guard lock(device().mutex);
  try {
    body(device().memory);
    return cudaSuccess;
  } catch (const Fault& fault) {
    last_fault = fault.what();
    return cudaErrorLaunchFailure;
  }
}

}  // namespace

cudaError_t allow_shared_bytes(const void* kernel, int bytes) {
  return call([&](DeviceMemory&) {
    require(std::cmp_less_equal(bytes, kMaxSharedBytes), "more shared memory than the device has");
    device().shared_bytes[kernel] = bytes;
  });
}

cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel,
                   std::initializer_list<std::span<const std::byte>> arguments,
                   const std::function<void()>& body) {
  return call([&](DeviceMemory& memory) {
    const dim3& blocks = config.gridDim;
    const dim3& threads = config.blockDim;
    require(blocks.x > 0 && blocks.y > 0 && blocks.z > 0, "an empty grid");
    require(blocks.x <= INT32_MAX && blocks.y <= 65535 && blocks.z <= 65535, "too many blocks");
    require(threads.x > 0 && threads.x <= 1024, "too many threads in a block, or none");
    require(threads.x % 32 == 0 && threads.y * threads.z == 1,
            "only blocks of whole warps in a row are emulated");
    require(config.dynamicSmemBytes <=
                device().shared_bytes.try_emplace(kernel, kDefaultSharedBytes).first->second,
            "more shared memory than the kernel was allowed");
    size_t argument_bytes = 0;
    for (const std::span<const std::byte> argument : arguments) {
      require(!memory.mentions_host(argument), "an argument points to host memory");
      argument_bytes += argument.size();
    }
    require(argument_bytes <= kMaxArgumentBytes, "the arguments are too large");
    const DeviceMemory::Access access(memory);
    run_grid(blocks, threads.x, config.dynamicSmemBytes, body);
  });
}

}  // namespace emulator

using emulator::call;
using emulator::DeviceMemory;
using emulator::require;

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorMemoryAllocation ? "out of memory" : emulator::last_fault.c_str();
}

cudaError_t cudaGetDeviceCount(int* count) {
  return call([&](DeviceMemory&) { *count = 1; });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {"host emulator", 8, 0, 108, emulator::kDeviceBytes, emulator::kMaxSharedBytes};
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = emulator::kDeviceBytes;
  return call([&](DeviceMemory& memory) { *free = *total - memory.used_bytes(); });
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
  call([&](DeviceMemory& memory) {
    *data = bytes <= emulator::kDeviceBytes - memory.used_bytes() ? memory.allocate(bytes) : nullptr;
  });
  return *data ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void* data) {
  return call([&](DeviceMemory& memory) { memory.release(data); });
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t /*stream*/) {
  return call([&](DeviceMemory& memory) {
    require(memory.holds(target, bytes), "a memset outside device memory");
    const DeviceMemory::Access access(memory);
    std::memset(target, value, bytes);
  });
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(target, bytes, source, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaMemcpy2DAsync(void* target, size_t target_pitch, const void* source, size_t source_pitch,
                              size_t row_bytes, size_t rows, cudaMemcpyKind kind, cudaStream_t /*stream*/) {
  return call([&](DeviceMemory& memory) {
    require(memory.holds(target, (rows - 1) * target_pitch + row_bytes) == (kind != cudaMemcpyDeviceToHost),
            "the target of a copy is not where its kind says");
    require(memory.holds(source, (rows - 1) * source_pitch + row_bytes) == (kind != cudaMemcpyHostToDevice),
            "the source of a copy is not where its kind says");
    const DeviceMemory::Access access(memory);
    for (size_t row = 0; row < rows; ++row) {
      std::memcpy(static_cast<char*>(target) + row * target_pitch,
                  static_cast<const char*>(source) + row * source_pitch, row_bytes);
    }
  });
}
