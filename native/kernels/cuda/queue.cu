#include "core/inline.h"
#include "kernels/cuda/queue.h"

namespace coppice::cuda {

Buffer allocate_device(size_t bytes) {
  void* data = nullptr;
  check(cudaMalloc(&data, greater<size_t>(bytes, 1)),
        ("allocating " + std::to_string(bytes) + " bytes").c_str());
  // Freeing fails only at exit, or with an earlier fault that every later call reports as well.
  return {data, [](void* each) { cudaFree(each); }};
}

Queue::Queue() {
  cudaDeviceProp device{};
  check(cudaGetDeviceProperties(&device, 0), "reading the GPU's properties");
  multiprocessors_ = device.multiProcessorCount;
  stream_.max_shared_bytes = device.sharedMemPerBlockOptin;
  check(cudaStreamCreateWithFlags(&stream_.handle, cudaStreamNonBlocking), "creating a stream");
}

Queue::~Queue() { cudaStreamDestroy(stream_.handle); }  // It fails as freeing does.

void Queue::zero(void* target, size_t bytes) const {
  if (bytes > 0) check(cudaMemsetAsync(target, 0, bytes, stream_.handle), "zeroing memory");
}

void Queue::upload(std::span<const std::byte> source, void* target) const {
  if (source.empty()) return;
  check(cudaMemcpyAsync(target, source.data(), source.size(), cudaMemcpyHostToDevice, stream_.handle),
        "uploading");
}

void Queue::download(const void* source, std::span<std::byte> target) const {
  if (target.empty()) return;
  check(cudaMemcpyAsync(target.data(), source, target.size(), cudaMemcpyDeviceToHost, stream_.handle),
        "downloading");
  wait();
}

void Queue::wait() const { check(cudaStreamSynchronize(stream_.handle), "running kernels"); }

Arena& Arena::reset() {
  if (slabs_.size() > 1) {
    queue_.wait();
    slabs_.erase(slabs_.begin(), slabs_.end() - 1);
  }
  used_ = 0;
  return *this;
}

void* Arena::take_bytes(size_t bytes) {
  constexpr size_t kAlignment = 256;
  const size_t end = used_ + round_up(bytes, kAlignment);
  if (end > capacity_) {
    // With room for the arrays in earlier slabs too, so that this one will do alone after reset().
    slabs_.push_back(allocate_device(end + end / 2));
    capacity_ = end + end / 2;
  }
  void* const data = static_cast<char*>(slabs_.back().get()) + used_;
  used_ = end;
  return data;
}

}  // namespace coppice::cuda
