#pragma once

#include <span>
#include <vector>

#include "core/memory.h"
#include "kernels/cuda/platform.h"

namespace coppice::cuda {

Buffer allocate_device(size_t bytes);  // not zeroed

// One stream on the first GPU, and the transfers along it.
class Queue {
 public:
  Queue();
  ~Queue();
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  const Stream& stream() const { return stream_; }
  size_t memory_bytes() const { return memory_bytes_; }
  int multiprocessors() const { return multiprocessors_; }

  void zero(void* target, size_t bytes) const;
  void upload(std::span<const std::byte> source, void* target) const;
  // Waits for everything before it.
  void download(const void* source, std::span<std::byte> target) const;
  void wait() const;

  template <class T>
  void download_all(const T* source, std::span<T> target) const {
    download(source, std::as_writable_bytes(target));
  }

 private:
  Stream stream_{};
  size_t memory_bytes_;
  int multiprocessors_;
};

// Device memory for arrays that are given up together. The stream's order makes their reuse safe. It
// allocates again only if more is asked of it than it has.
class Arena {
 public:
  Arena(const Queue& queue, size_t bytes);

  const Queue& queue() const { return queue_; }
  const Stream& stream() const { return queue_.stream(); }

  // Gives up every array.
  Arena& reset();

  template <class T>
  std::span<T> take(size_t count) {
    if (count == 0) return {};
    return {static_cast<T*>(take_bytes(count * sizeof(T))), count};
  }

  // A copy on the device of a vector or span.
  template <class Range, class T = typename Range::value_type>
  std::span<const T> put(const Range& values) {
    const std::span<T> copy = take<T>(values.size());
    queue_.upload(std::as_bytes(std::span(values)), copy.data());
    return copy;
  }

 private:
  void* take_bytes(size_t bytes);

  const Queue& queue_;
  std::vector<Buffer> slabs_;  // arrays come from the last
  size_t capacity_;            // of the last
  size_t used_ = 0;            // since reset(), in all of them
};

}  // namespace coppice::cuda
