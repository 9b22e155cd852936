#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/specialize.h"
#include "kernels/cpu/softmax.h"

namespace coppice::COPPICE_ISA {

TokenResult token_logprob(const Matrix& logits, const LogprobQuery& query) {
  const Softmax row = softmax(logits, query.row, query.temperature);
  if (!row.finite()) return {kNoToken, 0, 0, 0};
  const float logprob = row.logprob(element_at(logits.row(query.row), logits.dtype, query.token));
  return {query.token, logprob, logprob, row.entropy};
}

void top_tokens(const Matrix& logits, const TopQuery& query) {
  const Softmax row = softmax(logits, query.row, query.temperature);
  if (!row.finite()) return;
  const void* values = logits.row(query.row);

  // An insertion sort that holds logits until the end. Tokens arrive by id, so ties keep the lower one.
  RankedToken* best = query.out;
  const int last = query.count - 1;
  const auto insert = [&](int token, int place) {
    const float logit = element_at(values, logits.dtype, token);
    if (token > last && !(logit > best[last].logprob)) return;
    for (; place > 0 && logit > best[place - 1].logprob; --place) best[place] = best[place - 1];
    best[place] = {token, logit};
  };
  for (int token = 0; token <= last; ++token) insert(token, token);
  with_dtype(logits.dtype, [&]<DType Type>() {
    for_each_vector<Type>(values, query.count, logits.cols, [&](int first, Vec logit) {
      for (uint32_t better = greater_bits(logit, splat(best[last].logprob)); better != 0;
           better &= better - 1) {
        insert(first + __builtin_ctz(better), last);
      }
    });
  });
  for (int place = 0; place <= last; ++place) best[place].logprob = row.logprob(best[place].logprob);
}

}  // namespace coppice::COPPICE_ISA
