// The host's side of each kernel. Backend documents them. An Arena holds an operation's temporary arrays.
#pragma once

#include <span>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/queue.h"

namespace coppice::cuda {

void gather(const Stream& stream, const Rows& in, const int* rows, const Rows& out);
void norm(const Stream& stream, const Norm& norm, const Rows& in, const int* rows, const Rows& out,
          Write write);
void rope(const Stream& stream, const Rows& heads, const Rows& rotations);
void activation(const Stream& stream, ActivationKind kind, const Rows& in, const Rows& out);

void sample(Arena& arena, const Matrix& logits, std::span<const SampleQuery> queries,
            std::span<TokenResult> results);
void token_logprobs(Arena& arena, const Matrix& logits, std::span<const LogprobQuery> queries,
                    std::span<TokenResult> results);
void top_tokens(Arena& arena, const Matrix& logits, std::span<const TopQuery> queries);

void policy_loss(Arena& arena, loss::Loss& loss, std::span<const loss::RowValues> live);
loss::Program put_program(Arena& arena, const loss::Program& program);
std::vector<loss::RowValues> logits_loss(Arena& arena, const LogitsProblem& problem, loss::Loss& loss);

}  // namespace coppice::cuda
