#pragma once

#include <cstddef>
#include <functional>
#include <memory>

namespace coppice {

// Owns a range of host or device memory.
using Buffer = std::unique_ptr<void, std::function<void(void*)>>;

// Zeroed host memory, aligned to a cache line at least. Large ranges take up memory only once written.
Buffer allocate_host(size_t bytes);

// For the caller's untouched memory: asks for huge pages, which makes writing all of it much cheaper.
void advise_huge_pages(void* data, size_t bytes);

}  // namespace coppice
