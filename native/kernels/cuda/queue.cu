#include "core/inline.h"
#include "kernels/cuda/queue.h"

namespace coppice::cuda {

Buffer allocate_device(size_t bytes) {
  void* data = nullptr;
  checked(("allocating " + std::to_string(bytes) + " bytes").c_str(),
          [&] { return cudaMalloc(&data, greater<size_t>(bytes, 1)); });
  // Freeing fails only with an earlier fault that every later call reports as well.
  return {data, [](void* each) { status_of([&] { return cudaFree(each); }); }};
}

Queue::Queue() {
  cudaDeviceProp device{};
  checked("reading the GPU's properties", [&] { return cudaGetDeviceProperties(&device, 0); });
  memory_bytes_ = device.totalGlobalMem;
  multiprocessors_ = device.multiProcessorCount;
  stream_.max_shared_bytes = device.sharedMemPerBlockOptin;
  checked("creating a stream",
          [&] { return cudaStreamCreateWithFlags(&stream_.handle, cudaStreamNonBlocking); });
  shut_gate_at_exit();
}

Queue::~Queue() {
  status_of([&] { return cudaStreamDestroy(stream_.handle); });  // It fails as freeing does.
}

void Queue::zero(void* target, size_t bytes) const {
  if (bytes > 0) checked("zeroing memory", [&] { return cudaMemsetAsync(target, 0, bytes, stream_.handle); });
}

void Queue::upload(std::span<const std::byte> source, void* target) const {
  if (source.empty()) return;
  checked("uploading", [&] {
    return cudaMemcpyAsync(target, source.data(), source.size(), cudaMemcpyHostToDevice, stream_.handle);
  });
}

void Queue::download(const void* source, std::span<std::byte> target) const {
  if (target.empty()) return;
  checked("downloading", [&] {
    return cudaMemcpyAsync(target.data(), source, target.size(), cudaMemcpyDeviceToHost, stream_.handle);
  });
  wait();
}

void Queue::wait() const {
  checked("running kernels", [&] { return cudaStreamSynchronize(stream_.handle); });
}

Arena::Arena(const Queue& queue, size_t bytes) : queue_(queue), capacity_(bytes) {
  slabs_.push_back(allocate_device(bytes));
}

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
