#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>

namespace emulator {

// Fresh memory holds this byte, which makes floats NaN and integers -1.
constexpr int kPoison = 0xff;

// Under AddressSanitizer, touching it without an Access is an error, as it would be for the host.
class DeviceMemory {
 public:
  class Access {
   public:
    explicit Access(const DeviceMemory& memory);
    ~Access();

   private:
    const DeviceMemory& memory_;
  };

  void* allocate(size_t bytes);
  void release(void* data);
  size_t used_bytes() const;

  // Whether the range lies within one allocation.
  bool holds(const void* data, size_t bytes) const;
  // Whether a word of `bytes` is the address of other memory of this process.
  bool mentions_host(std::span<const std::byte> bytes) const;

 private:
  std::map<const char*, size_t> sizes_;
};

}  // namespace emulator
