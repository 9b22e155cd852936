#include "core/memory.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <new>
#include <string>

#include "core/error.h"
#include "core/inline.h"

namespace coppice {
namespace {

constexpr size_t kHugePageBytes = size_t{2} << 20;
constexpr std::align_val_t kCacheLine{64};

}  // namespace

void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  // Whole huge pages only, so that the ends are not rounded up.
  const auto address = reinterpret_cast<uintptr_t>(data);
  const size_t lead = round_up<uintptr_t>(address, kHugePageBytes) - address;
  if (bytes < lead + kHugePageBytes) return;
  madvise(static_cast<char*>(data) + lead, (bytes - lead) / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
#endif
}

Buffer allocate_host(size_t bytes) {
  if (bytes < kHugePageBytes) {
    void* data = ::operator new(bytes, kCacheLine);
    return {std::memset(data, 0, bytes), [](void* memory) { ::operator delete(memory, kCacheLine); }};
  }
  const size_t mapped_bytes = bytes + kHugePageBytes;
  void* mapping =
      mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED)
    throw Error("OUT_OF_MEMORY", "cannot reserve " + std::to_string(bytes) + " bytes");
  const auto address = reinterpret_cast<uintptr_t>(mapping);
  void* data = static_cast<char*>(mapping) + (round_up<uintptr_t>(address, kHugePageBytes) - address);
  advise_huge_pages(data, bytes);
  return {data, [mapping, mapped_bytes](void*) { munmap(mapping, mapped_bytes); }};
}

}  // namespace coppice
