#pragma once

#include <span>
#include <vector>

#include "core/error.h"
#include "core/memory.h"
#include "core/views.h"
#include "kernels/attention_plan.h"
#include "kernels/kv_layout.h"
#include "kernels/layers.h"
#include "kernels/logits_problem.h"
#include "kernels/loss/loss.h"
#include "kernels/sampling.h"

namespace coppice {

// How the rows of one step relate to the KV cache. Host memory, borrowed until the step is over.
struct StepLayout {
  std::span<const SequenceSpan> spans;
  std::span<const KvSlot> slots;   // one for each row
  std::span<const KvCopy> copies;  // in order: a target may be the source of a later copy
};

// One device, as an ordered queue of operations, used by one thread at a time.
//
// Pointers, Rows and PackedWeights are device addresses, which the caller never dereferences. Spans are
// host memory. Every operation computes a row from that row's inputs alone, with arithmetic that does not
// depend on the other rows or on the number of threads.
class Backend {
 public:
  virtual ~Backend() = default;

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

  // out[i] = table[ids[i]]
  virtual void embed(const PackedWeight& table, const int* ids, const Rows& out, Write write) = 0;
  // out[i] = in[rows[i]], into other memory.
  virtual void gather(const Rows& in, const int* rows, const Rows& out) = 0;
  // out[i] = norm(in[rows[i]]), or of in[i] if `rows` is null, in which case `out` may be `in`.
  virtual void norm(const Norm& norm, const Rows& in, const int* rows, const Rows& out) = 0;
  // out = in * weight^T + bias. `bias` may be null.
  virtual void linear(const Rows& in, const PackedWeight& weight, const float* bias, const Rows& out,
                      Write write) = 0;
  // Rotates dimension i of each head with dimension i + head_dim / 2. A row of `rotations` is [cos | sin].
  virtual void rope(const Rows& heads, const Rows& rotations) = 0;
  virtual void activation(ActivationKind kind, const Rows& in, const Rows& out) = 0;

  // Applies to the three operations below, which a layer calls in this order. Throws if the device
  // cannot run the layout.
  virtual void prepare(const StepLayout& step, const KvLayout& layout) = 0;
  virtual void write_kv(const KvLayer& cache, const Rows& keys, const Rows& values) = 0;
  virtual void copy_kv(const KvLayer& cache) = 0;
  virtual void attention(const KvLayer& cache, const Rows& queries, const Rows& out) = 0;

  // These wait for their results.
  virtual void sample(const Matrix& logits, std::span<const SampleQuery> queries,
                      std::span<TokenResult> results) = 0;
  virtual void token_logprobs(const Matrix& logits, std::span<const LogprobQuery> queries,
                              std::span<TokenResult> results) = 0;
  virtual void top_tokens(const Matrix& logits, std::span<const TopQuery> queries) = 0;
  // Evaluates `loss`, from logprobs that are among its inputs.
  virtual void policy_loss(loss::Loss& loss) = 0;
  // Evaluates `loss`, writes the gradients, and returns each unmasked token's values. A local objective
  // takes one pass: a row goes from logits to gradient while it is in the cache. Any other needs all
  // logprobs first, and so a pass before that.
  virtual std::vector<loss::RowValues> logits_loss(const LogitsProblem& problem, loss::Loss& loss) = 0;

 private:
  static Error no_int8() { return {"UNAVAILABLE", "precision: int8 runs on the CPU alone"}; }
};

}  // namespace coppice
