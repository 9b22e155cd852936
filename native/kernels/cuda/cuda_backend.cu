#include <map>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/kv_cache.h"
#include "kernels/cuda/linear.h"

namespace coppice::cuda {
namespace {

// Taken at the start, so that a step needs no memory that a neighbour could have taken since. Both are
// for each row of a step.
constexpr size_t kStepBytes = size_t{32} << 10;
constexpr size_t kProductBytes = size_t{128} << 10;

DeviceLimits limits_of(const Queue& queue) {
  const int sequences = lesser(greater(queue.multiprocessors() / 16, 1), 16) * 256;
  return {2 * sequences, sequences, 64};
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const Options& options)
      : tensor_cores_(options.tensor_cores),
        step_arrays_(queue_, affordable(kStepBytes * limits_of(queue_).step_rows)),
        scratch_(queue_,
                 affordable(2 * options.attention_bytes + kProductBytes * limits_of(queue_).step_rows)),
        attention_bytes_(options.attention_bytes) {}

  DeviceLimits limits() const override { return limits_of(queue_); }

  size_t available_bytes() const override {
    size_t free = 0;
    size_t total = 0;
    checked("reading the free memory", [&] { return cudaMemGetInfo(&free, &total); });
    return free;
  }

  size_t logits_bytes() const override { return affordable(size_t{320} << 20); }

  Buffer allocate(size_t bytes) override {
    Buffer buffer = allocate_device(bytes);
    queue_.zero(buffer.get(), bytes);
    return buffer;
  }

  void upload(std::span<const std::byte> source, void* target) override { queue_.upload(source, target); }
  void download(const void* source, std::span<std::byte> target) override { queue_.download(source, target); }

  size_t packed_bytes(DType dtype, int rows, int cols) const override {
    return rows * packed_row_bytes(dtype, cols);
  }

  void pack(const Matrix& source, int first_row, const PackedWeight& weight) override {
    if (weight.precision != Precision::kExact)
      throw Error("UNAVAILABLE", "`precision: bf16` runs on the CPU alone");
    cuda::pack(queue_.stream(), source, first_row, weight);
  }

  void embed(const PackedWeight& table, const int* ids, float scale, const Rows& out, Write write) override {
    cuda::embed(queue_.stream(), table, ids, scale, out, write);
  }

  void gather(const Rows& in, const int* rows, const Rows& out) override {
    cuda::gather(queue_.stream(), in, rows, out);
  }

  void norm(const Norm& norm, const Rows& in, const int* rows, const Rows& out, Write write) override {
    cuda::norm(queue_.stream(), norm, in, rows, out, write);
  }

  void linear(const Rows& in, const PackedWeight& weight, const float* bias, const Rows& out,
              Write write) override {
    const bool on_tensor_cores = tensor_cores_ && weight.dtype == DType::kBf16;
    cuda::linear(scratch_.reset(), {in, weight, bias, out, write},
                 on_tensor_cores ? mma_tiling(in.rows) : fma_tiling(weight.dtype, in.rows));
  }

  void rope(const Rows& heads, const Rows& rotations) override {
    cuda::rope(queue_.stream(), heads, rotations);
  }

  void activation(ActivationKind kind, const Rows& in, const Rows& out) override {
    cuda::activation(queue_.stream(), kind, in, out);
  }

  size_t kv_block_bytes(const KvShape& shape) const override {
    return float32_layout(shape).block_floats() * sizeof(float);
  }

  void prepare(const StepLayout& step, const KvShape& shape, std::span<const int> windows) override {
    step_arrays_.reset();
    kv_updates_.prepare(step_arrays_, step.slots, step.copies);
    for (const int window : windows)
      attention_[window].prepare(step_arrays_, step.spans, float32_layout(shape), window);
  }

  void write_kv(const KvCache& cache, int layer, const Rows& keys, const Rows& values) override {
    kv_updates_.write(queue_.stream(), float32_layer(cache, layer), keys, values);
  }

  void copy_kv(const KvCache& cache, int layer) override {
    kv_updates_.copy(queue_.stream(), float32_layer(cache, layer));
  }

  void attention(const KvCache& cache, int layer, const AttentionParams& params, const Rows& queries,
                 const Rows& out) override {
    attention_.at(params.window)
        .run(scratch_.reset(), attention_bytes_, float32_layer(cache, layer), params, queries, out);
  }

  void sample(const Matrix& logits, std::span<const SampleQuery> queries,
              std::span<TokenResult> results) override {
    cuda::sample(scratch_.reset(), logits, queries, results);
  }

  void token_logprobs(const Matrix& logits, std::span<const LogprobQuery> queries,
                      std::span<TokenResult> results) override {
    cuda::token_logprobs(scratch_.reset(), logits, queries, results);
  }

  void top_tokens(const Matrix& logits, std::span<const TopQuery> queries) override {
    cuda::top_tokens(scratch_.reset(), logits, queries);
  }

  void policy_loss(loss::Loss& loss, std::span<const loss::RowValues> values) override {
    cuda::policy_loss(scratch_.reset(), loss, values);
  }

  std::vector<loss::RowValues> logits_loss(const LogitsProblem& problem, loss::Loss& loss) override {
    return cuda::logits_loss(scratch_.reset(), problem, loss);
  }

 private:
  size_t affordable(size_t bytes) const { return lesser(bytes, queue_.memory_bytes() / 128); }

  bool tensor_cores_;
  Queue queue_;
  Arena step_arrays_;  // from one prepare() to the next
  Arena scratch_;      // for one operation
  KvUpdates kv_updates_;
  size_t attention_bytes_;
  std::map<int, Attention> attention_;  // by window
};

}  // namespace

Gpu find_gpu() {
  int count = 0;
  cudaDeviceProp device{};
  cudaError_t status = status_of([&] { return cudaGetDeviceCount(&count); });
  if (status == cudaSuccess) status = status_of([&] { return cudaGetDeviceProperties(&device, 0); });
  if (status == cudaErrorInsufficientDriver) {
    return {false,
            "there is no NVIDIA driver, or it is too old for CUDA " + std::to_string(CUDART_VERSION / 1000)};
  }
  if (status != cudaSuccess) return {false, cudaGetErrorString(status)};
  const std::string name =
      std::string(device.name) + " (sm_" + std::to_string(device.major * 10 + device.minor) + ")";
  if (device.major < 8) return {false, name + " is older than sm_80"};
  return {true, name};
}

std::unique_ptr<Backend> make_backend(const Options& options) {
  if (const Gpu gpu = find_gpu(); !gpu.usable) throw Error("UNAVAILABLE", gpu.description);
  return std::make_unique<CudaBackend>(options);
}

}  // namespace coppice::cuda
