#include "kernels/cpu/softmax.h"

#include "kernels/cpu/simd/exp.h"
#include "kernels/cpu/simd/specialize.h"

namespace coppice::COPPICE_ISA {
namespace {

template <DType Type>
float row_maximum(const void* logits, int count) {
  constexpr int kChains = kRegs == 1 ? 4 : 2;  // to hide the latency of max
  Vec chains[kChains];
  COPPICE_UNROLL for (Vec& chain : chains) chain = splat(-kInfinity);
  int first = 0;
  for (; first <= count - kChains * kLanes; first += kChains * kLanes) {
    COPPICE_UNROLL for (int c = 0; c < kChains; ++c) {
      chains[c] = max(chains[c], load_as_float<Type>(logits, first + c * kLanes));
    }
  }
  Vec highest = chains[0];
  COPPICE_UNROLL for (int c = 1; c < kChains; ++c) highest = max(highest, chains[c]);
  for_each_vector<Type>(logits, first, count, [&](int, Vec values) { highest = max(highest, values); });
  return max_lane(highest);
}

template <DType Type, bool KeepWeights>
Softmax softmax_of(const void* logits, int count, float scale, const Weights* weights, const char* next,
                   Ahead ahead) {
  const size_t ahead_step = size_of(Type) / (ahead == Ahead::kFirstHalf ? 2 : 1);
  const float maximum = row_maximum<Type>(logits, count);
  float* const values = KeepWeights ? weights->values : nullptr;
  double total = 0;
  double weighted_logs = 0;
  for (int begin = 0; begin < count; begin += kStretchTokens) {
    Vec sum = zeros();
    Vec logs = zeros();
    const int end = begin + lesser(kStretchTokens, count - begin);
    const auto add = [&]<int Count>(int first, const Vec(&logit)[Count]) __attribute__((always_inline)) {
      Vec log_weight[Count];
      Vec weight[Count];
      COPPICE_UNROLL for (int i = 0; i < Count; ++i) {
        __builtin_prefetch(next + (first + i * kLanes) * ahead_step, 0, 2);
        log_weight[i] = clamp_exponent((logit[i] - splat(maximum)) * splat(scale));
      }
      exp_clamped(log_weight, weight);
      COPPICE_UNROLL for (int i = 0; i < Count; ++i) {
        if constexpr (KeepWeights) store(values + first + i * kLanes, weight[i]);
        sum = sum + weight[i];
        logs = fma(weight[i], log_weight[i], logs);
      }
    };
    int first = begin;
    for (; first <= end - kExpBatch * kLanes; first += kExpBatch * kLanes) {
      Vec batch[kExpBatch];
      COPPICE_UNROLL for (int i = 0; i < kExpBatch; ++i) batch[i] =
          load_as_float<Type>(logits, first + i * kLanes);
      add(first, batch);
    }
    for_each_vector<Type>(logits, first, end, [&](int rest, Vec logit) { add(rest, {logit}); });
    const float stretch_sum = sum_lanes(sum);
    if constexpr (KeepWeights) weights->stretch_sums[begin / kStretchTokens] = stretch_sum;
    total += stretch_sum;
    weighted_logs += sum_lanes(logs);
  }
  const double log_total = __builtin_log(total);
  return {maximum, scale, total, log_total, static_cast<float>(log_total - weighted_logs / total)};
}

}  // namespace

Softmax softmax(const Matrix& logits, int row, float temperature, const Weights* weights, Ahead ahead) {
  const float scale = scale_for(temperature);
  const char* next = next_row(logits, row);
  return with_dtype(logits.dtype, [&]<DType Type>() {
    return weights ? softmax_of<Type, true>(logits.row(row), logits.cols, scale, weights, next, ahead)
                   : softmax_of<Type, false>(logits.row(row), logits.cols, scale, nullptr, next, ahead);
  });
}

}  // namespace coppice::COPPICE_ISA
