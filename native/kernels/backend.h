#pragma once

#include <span>
#include <vector>

#include "core/error.h"
#include "core/memory.h"
#include "core/views.h"
#include "kernels/attention_plan.h"
#include "kernels/kv_cache.h"
#include "kernels/layers.h"
#include "kernels/logits_problem.h"
#include "kernels/loss/loss.h"
#include "kernels/sampling.h"
#include "kernels/training.h"

namespace coppice {

// How the rows of one step relate to the KV cache. Host memory, borrowed until the step is over.
struct StepLayout {
  std::span<const SequenceSpan> spans;
  std::span<const KvSlot> slots;   // one for each row
  std::span<const KvCopy> copies;  // in order: a target may be the source of a later copy
};

// How much work keeps a device busy. Results do not depend on any of it.
struct DeviceLimits {
  int step_rows;
  int sequences;
  int logit_rows;  // the fewest to hold at once, however wide they are
  // So many may call allocate(), upload(), download(), pack(), quantize() and embed() at once.
  int loading_threads = 1;
};

// A Backend's operations for training, on the same queue and under the same conventions. Each `*_backward`
// goes from the input of its forward operation and the gradient of the output to the gradient of the input.
// A sum over rows has one order, whatever the number of threads.
class TrainingOps {
 public:
  virtual ~TrainingOps() = default;

  virtual void zero(const Rows& rows) = 0;
  // out[rows[i]] += in[i], in order: the backward pass of gather().
  virtual void scatter_add(const Rows& in, const int* rows, const Rows& out) = 0;
  // out = in^T * scale, into other memory.
  virtual void transpose(const Rows& in, double scale, const Rows& out) = 0;
  // out += left^T * right. With the output's gradient and the input of linear(), that is its weight's
  // gradient.
  virtual void add_outer_products(const Rows& left, const Rows& right, const Rows& out) = 0;

  // out = gradient * weight
  virtual void linear_backward(const Rows& gradient, const PackedWeight& weight, const Rows& out,
                               Write write) = 0;
  // `out` may be `gradient`.
  virtual void norm_backward(const Norm& norm, const Rows& in, const Rows& gradient, const Rows& out,
                             Write write) = 0;
  // In place.
  virtual void rope_backward(const Rows& gradient, const Rows& rotations) = 0;
  // `out` may be `in`.
  virtual void activation_backward(ActivationKind kind, const Rows& in, const Rows& gradient,
                                   const Rows& out) = 0;

  // Applies to attention_backward(), which borrows the spans.
  virtual void prepare_backward(std::span<const PathSpan> spans) = 0;
  virtual void attention_backward(const KvCache& cache, int layer, const AttentionParams& params,
                                  const AttentionGradients& gradients) = 0;

  // Writes each token's `values`, by its index, and waits for them. Throws NON_FINITE.
  virtual void chunk_loss(const LogitsChunk& chunk, std::span<loss::RowValues> values) = 0;
  // Returns the gradient's norm before clipping, and changes nothing unless that is finite.
  virtual double adamw(const AdamWStep& step, const AdamWArrays& arrays) = 0;
};

// One device, as an ordered queue of operations, used by one thread at a time.
//
// Pointers, Rows and PackedWeights are device addresses, which the caller never dereferences. Spans are
// host memory. Every operation computes a row from that row's inputs alone, with arithmetic that does not
// depend on the other rows or on the number of threads.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual DeviceLimits limits() const = 0;
  virtual size_t available_bytes() const = 0;
  virtual size_t logits_bytes() const = 0;    // worth holding at once
  virtual Buffer allocate(size_t bytes) = 0;  // zeroed
  // The source may go once this returns, provided that it is not pinned: a GPU would read that later.
  virtual void upload(std::span<const std::byte> source, void* target) = 0;
  virtual void download(const void* source, std::span<std::byte> target) = 0;

  virtual size_t packed_bytes(DType dtype, int rows, int cols) const = 0;
  // Fills rows from `first_row` on. `source` is host memory of the weight's dtype, and the weight
  // began as zeros.
  virtual void pack(const Matrix& source, int first_row, const PackedWeight& weight) = 0;

  // The same two for an int8 weight, whose source may have any dtype.
  virtual size_t quantized_bytes(int /*rows*/, int /*cols*/) const { throw no_int8(); }
  virtual void quantize(const Matrix& /*source*/, int /*first_row*/, const PackedWeight& /*weight*/) {
    throw no_int8();
  }

  // out[i] = table[ids[i]] * scale
  virtual void embed(const PackedWeight& table, const int* ids, float scale, const Rows& out,
                     Write write) = 0;
  // out[i] = in[rows[i]], or in[i] if `rows` is null, into other memory.
  virtual void gather(const Rows& in, const int* rows, const Rows& out) = 0;
  // out[i] = norm(in[rows[i]]), or of in[i] if `rows` is null, in which case `out` may be `in`.
  virtual void norm(const Norm& norm, const Rows& in, const int* rows, const Rows& out, Write write) = 0;
  // out = in * weight^T + bias. `bias` may be null.
  virtual void linear(const Rows& in, const PackedWeight& weight, const float* bias, const Rows& out,
                      Write write) = 0;
  // Rotates dimension i of each head with dimension i + head_dim / 2. A row of `rotations` is [cos | sin].
  virtual void rope(const Rows& heads, const Rows& rotations) = 0;
  virtual void activation(ActivationKind kind, const Rows& in, const Rows& out) = 0;

  // Throws if the device cannot store the dtype.
  virtual size_t kv_block_bytes(const KvShape& shape) const = 0;
  // Applies to the three operations below, which a layer calls in this order. `windows` lists each
  // AttentionParams::window that they will be given. Throws if the device cannot run the shape.
  virtual void prepare(const StepLayout& step, const KvShape& shape, std::span<const int> windows) = 0;
  virtual void write_kv(const KvCache& cache, int layer, const Rows& keys, const Rows& values) = 0;
  virtual void copy_kv(const KvCache& cache, int layer) = 0;
  virtual void attention(const KvCache& cache, int layer, const AttentionParams& params, const Rows& queries,
                         const Rows& out) = 0;

  // These wait for their results.
  virtual void sample(const Matrix& logits, std::span<const SampleQuery> queries,
                      std::span<TokenResult> results) = 0;
  virtual void token_logprobs(const Matrix& logits, std::span<const LogprobQuery> queries,
                              std::span<TokenResult> results) = 0;
  virtual void top_tokens(const Matrix& logits, std::span<const TopQuery> queries) = 0;
  // Evaluates `loss`, from each token's `values` or else from logprobs that are among its inputs.
  virtual void policy_loss(loss::Loss& loss, std::span<const loss::RowValues> values = {}) = 0;
  // Evaluates `loss`, writes the gradients, and returns each unmasked token's values. A local objective
  // takes one pass: a row goes from logits to gradient while it is in the cache. Any other needs all
  // logprobs first, and so a pass before that.
  virtual std::vector<loss::RowValues> logits_loss(const LogitsProblem& problem, loss::Loss& loss) = 0;

  // The operations that only training needs. Throws UNAVAILABLE on a device without them.
  virtual TrainingOps& training() { throw Error("UNAVAILABLE", "training runs on the CPU alone"); }

 private:
  static Error no_int8() { return {"UNAVAILABLE", "`precision: int8` runs on the CPU alone"}; }
};

}  // namespace coppice
