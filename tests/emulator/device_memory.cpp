#include "device_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <new>

#include "grid.h"
#include "sanitizer.h"

namespace emulator {
namespace {

constexpr std::align_val_t kAllocationAlignment{256};

}  // namespace

DeviceMemory::Access::Access(const DeviceMemory& memory) : memory_(memory) {
  for (const auto& [data, bytes] : memory_.sizes_) if_sanitized(__asan_unpoison_memory_region, data, bytes);
}

DeviceMemory::Access::~Access() {
  for (const auto& [data, bytes] : memory_.sizes_) if_sanitized(__asan_poison_memory_region, data, bytes);
}

void* DeviceMemory::allocate(size_t bytes) {
  void* const data = std::memset(operator new(bytes, kAllocationAlignment), kPoison, bytes);
  sizes_[static_cast<char*>(data)] = bytes;
  if_sanitized(__asan_poison_memory_region, data, bytes);
  return data;
}

void DeviceMemory::release(void* data) {
  if (sizes_.erase(static_cast<char*>(data)) == 0) throw Fault("freeing what is not an allocation");
  operator delete(data, kAllocationAlignment);
}

size_t DeviceMemory::used_bytes() const {
  size_t total = 0;
  for (const auto& [data, bytes] : sizes_) total += bytes;
  return total;
}

bool DeviceMemory::holds(const void* data, size_t bytes) const {
  auto after = sizes_.upper_bound(static_cast<const char*>(data));
  if (after == sizes_.begin()) return false;
  const auto& [start, size] = *--after;
  return reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(start) + bytes <= size;
}

bool DeviceMemory::mentions_host(std::span<const std::byte> bytes) const {
  // Two small integers side by side make a number below this; heaps and stacks lie above it.
  constexpr uintptr_t kLeastAddress = uintptr_t{0x5000} << 32;
  for (; bytes.size() >= sizeof(char*); bytes = bytes.subspan(sizeof(char*))) {
    char* word = nullptr;
    std::memcpy(static_cast<void*>(&word), bytes.data(), sizeof word);
    const auto number = reinterpret_cast<uintptr_t>(word);
    if (number < kLeastAddress || number >> 48 != 0 || holds(word, 0)) continue;
    const bool is_mapped = msync(word - number % getpagesize(), 1, MS_ASYNC) == 0;
    if (is_mapped) return true;
  }
  return false;
}

}  // namespace emulator
