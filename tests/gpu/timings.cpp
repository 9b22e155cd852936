#include "timings.h"

#include <memory>
#include <numeric>
#include <sstream>

#include "kernels/cuda/kv_layout.h"
#include "kernels/cuda/runtime.h"
#include "objectives.h"

namespace coppice::test {
namespace {

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

using SharedBuffer = std::shared_ptr<void>;

// Normal values, in a pattern that repeats after a prime number of them.
SharedBuffer noise(Backend& backend, size_t count, DType dtype = DType::kF32, float deviation = 1) {
  Random random(1);
  const Encoded pattern = encode(normals(random, std::min<size_t>(count, 1'000'003), deviation), dtype);
  const size_t bytes = count * size_of(dtype);
  SharedBuffer buffer = backend.allocate(bytes);
  for (size_t at = 0; at < bytes; at += pattern.bytes.size()) {
    backend.upload(std::span(pattern.bytes).first(std::min(pattern.bytes.size(), bytes - at)),
                   static_cast<char*>(buffer.get()) + at);
  }
  return buffer;
}

Rows rows_in(const SharedBuffer& buffer, int rows, int cols) {
  return {static_cast<float*>(buffer.get()), rows, cols, static_cast<size_t>(cols)};
}

class Jobs {
 public:
  explicit Jobs(size_t beyond_cache) : beyond_cache_(beyond_cache) {}

  Timing copy() const {
    const size_t bytes = beyond_cache_;
    return {text("copy bytes=", bytes), 2.0 * bytes, [=](Backend& backend) -> Turn {
              return [=, from = noise(backend, bytes / 4), to = noise(backend, bytes / 4)](int) {
                cuda::checked("copying", [&] {
                  return cudaMemcpyAsync(to.get(), from.get(), bytes, cudaMemcpyDeviceToDevice, nullptr);
                });
              };
            }};
  }

  // With a top_p of 0, token_logprobs. Logits with a deviation of 4 are peaked, and those with 1 flat.
  Timing sampling(int rows, int vocabulary, float top_p, float deviation) const {
    const size_t count = static_cast<size_t>(rows) * vocabulary;
    const int copies = copies_of(4 * count);
    const auto prepare = [=](Backend& backend) -> Turn {
      std::vector<SampleQuery> draws(rows);
      std::vector<LogprobQuery> scores(rows);
      for (int row = 0; row < rows; ++row) {
        draws[row] = {row, {1, 0, top_p, 0}, {1, 0, static_cast<uint32_t>(row)}};
        scores[row] = {row, 1, row % vocabulary};
      }
      return [=, &backend, data = noise(backend, copies * count, DType::kF32, deviation)](int turn) {
        const Matrix logits{static_cast<float*>(data.get()) + turn % copies * count, DType::kF32, rows,
                            vocabulary};
        std::vector<TokenResult> results(rows);
        top_p > 0 ? backend.sample(logits, draws, results) : backend.token_logprobs(logits, scores, results);
      };
    };
    const std::string sizes = text(" rows=", rows, " vocab=", vocabulary, " deviation=", deviation);
    return {top_p > 0 ? text("sample", sizes, " top_p=", top_p) : "token_logprobs" + sizes, 4.0 * count,
            prepare};
  }

  // With a vocabulary of 0, policy_loss.
  static Timing loss(int rows, int vocabulary, DType dtype) {
    const size_t count = static_cast<size_t>(rows) * vocabulary;
    const auto prepare = [=](Backend& backend) -> Turn {
      Random random(2);
      std::vector<int> offsets;
      for (int sequence = 0; sequence <= 16; ++sequence) offsets.push_back(rows * sequence / 16);
      return [=, &backend, batch = PolicyBatch(random, rows), tokens = std::vector<int>(rows, 1),
              logits = noise(backend, count, dtype), gradient = noise(backend, count, dtype)](int) {
        const loss::Packing packing(offsets, {}, {});
        const loss::Objective objective = clipped_objective(batch, false, vocabulary > 0);
        loss::Loss loss(objective, packing);
        if (vocabulary == 0) return backend.policy_loss(loss);
        const LogitsSource policy{{logits.get(), dtype, rows, vocabulary}, {}};
        backend.logits_loss({policy, {}, {}, {}, tokens, 1, false, 1, gradient.get(), nullptr, 0}, loss);
      };
    };
    if (vocabulary == 0) return {text("policy_loss rows=", rows), 16.0 * rows, prepare};
    return {text("logits_loss rows=", rows, " vocab=", vocabulary, " bits=", 8 * size_of(dtype)),
            2.0 * count * size_of(dtype), prepare};
  }

  // One decoding step of one layer, in the shape of SmolLM2-135M.
  Timing attention(int prefix, int samples, bool shared) const {
    constexpr int kHeads = 9;
    const int prefix_blocks = prefix / kBlockTokens;
    const int blocks = (shared ? 1 : samples) * prefix_blocks + samples;
    const size_t layer_bytes = blocks * KvLayout{1, 3, 64}.block_floats() * sizeof(float);
    const KvShape shape{copies_of(layer_bytes), 3, 64};
    const auto prepare = [=](Backend& backend) -> Turn {
      std::vector<std::vector<int>> tables(samples, std::vector<int>(prefix_blocks));
      std::vector<SequenceSpan> spans;
      for (int row = 0; row < samples; ++row) {
        std::iota(tables[row].begin(), tables[row].end(), shared ? 0 : row * prefix_blocks);
        tables[row].push_back(blocks - 1 - row);
        spans.push_back({row, 1, prefix, tables[row]});
      }
      backend.prepare({spans, {}, {}}, shape, std::vector{0});
      const int cols = kHeads * shape.head_dim;
      return [=, &backend, cache = noise(backend, blocks * backend.kv_block_bytes(shape) / sizeof(float)),
              both = noise(backend, size_t{2} * samples * cols)](int turn) {
        const Rows rows = rows_in(both, 2 * samples, cols);
        backend.attention({cache.get(), shape}, turn % shape.layer_count, {0.125F, 0}, rows.slice(0, samples),
                          rows.slice(samples, samples));
      };
    };
    return {text("attention prefix=", prefix, " samples=", samples, " shared=", shared), 1.0 * layer_bytes,
            prepare};
  }

  // With square bf16 weights.
  Timing linear(int rows, int width, bool tensor_cores) const {
    const size_t count = static_cast<size_t>(width) * width;
    const int copies = copies_of(2 * count);
    const auto prepare = [=](Backend& backend) -> Turn {
      return [=, &backend, weights = noise(backend, copies * count, DType::kBf16),
              both = noise(backend, size_t{2} * rows * width)](int turn) {
        const PackedWeight weight{static_cast<uint16_t*>(weights.get()) + turn % copies * count, DType::kBf16,
                                  width, width};
        const Rows all = rows_in(both, 2 * rows, width);
        backend.linear(all.slice(0, rows), weight, nullptr, all.slice(rows, rows), Write::kStore);
      };
    };
    return {text("linear rows=", rows, " width=", width, " tensor_cores=", tensor_cores),
            2.0 * count + 8.0 * rows * width, prepare, tensor_cores};
  }

  // `passes` is how many times `kernel` moves the bytes of its input.
  template <class Kernel>
  Timing elementwise(const char* name, int width, double passes, Kernel kernel) const {
    const int rows = static_cast<int>(beyond_cache_ / 4 / width);
    const auto prepare = [=](Backend& backend) -> Turn {
      const size_t count = static_cast<size_t>(rows) * width;
      return [=, &backend, in = noise(backend, count), other = noise(backend, count, DType::kF32, 0.5F)](
                 int) { kernel(backend, rows_in(in, rows, width), rows_in(other, rows, width)); };
    };
    return {text(name, " rows=", rows, " width=", width), passes * 4 * rows * width, prepare};
  }

 private:
  int copies_of(size_t bytes) const { return static_cast<int>(ceil_div(beyond_cache_, bytes)); }

  size_t beyond_cache_;
};

}  // namespace

std::vector<Timing> timings(bool small) {
  const Jobs jobs(small ? 8192 : size_t{256} << 20);
  const auto size = [small](int full, int reduced) { return small ? reduced : full; };
  std::vector<Timing> all = {jobs.copy()};
  for (const auto& [rows, vocabulary] : {std::pair(size(64, 1), size(49'152, 300)),
                                         {size(64, 1), size(151'936, 600)},
                                         {size(2048, 2), size(151'936, 600)}}) {
    all.push_back(jobs.sampling(rows, vocabulary, 0, 4));
    all.push_back(jobs.sampling(rows, vocabulary, 1, 4));
    for (const float deviation : {4.0F, 1.0F})
      all.push_back(jobs.sampling(rows, vocabulary, 0.95F, deviation));
  }
  all.push_back(Jobs::loss(size(65'536, 20), 0, DType::kF32));
  for (const DType dtype : {DType::kF32, DType::kBf16})
    all.push_back(Jobs::loss(size(1024, 2), size(49'152, 100), dtype));
  all.push_back(Jobs::loss(size(4096, 3), size(151'936, 200), DType::kBf16));
  for (const bool shared : {false, true}) all.push_back(jobs.attention(size(2048, 64), size(64, 2), shared));
  for (const int rows : {1, size(64, 2), size(512, 3)}) {
    for (const bool tensor_cores : {false, true})
      all.push_back(jobs.linear(rows, size(4096, 64), tensor_cores));
  }
  const int width = size(4096, 256);
  all.push_back(jobs.elementwise("norm", width, 2, [](Backend& backend, const Rows& in, const Rows& out) {
    backend.norm({NormKind::kRms, 1e-5F, in.cols, in.data, nullptr}, in, nullptr, out, Write::kStore);
  }));
  all.push_back(jobs.elementwise("swiglu", width, 1.5, [](Backend& backend, const Rows& in, const Rows& out) {
    backend.activation(ActivationKind::kSwiglu, in, out.columns(0, in.cols / 2));
  }));
  all.push_back(
      jobs.elementwise("rope", width, 2, [](Backend& backend, const Rows& heads, const Rows& rotations) {
        backend.rope(heads, rotations.columns(0, 128));
      }));
  return all;
}

}  // namespace coppice::test
