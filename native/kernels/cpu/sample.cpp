#include "core/scratch.h"
#include "kernels/cpu/cutoff.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/specialize.h"
#include "kernels/cpu/softmax.h"

namespace coppice::COPPICE_ISA {
namespace {

constexpr float kJustBelowOne = 0x1.fffffep-1F;
constexpr uint32_t kMaxRejections = 8;

// Draws from one row, narrowing its weights filter by filter.
class RowSampler {
 public:
  static size_t scratch_floats(int cols) {
    const size_t padded = round_up<size_t>(cols, kLanes);
    return 3 * padded + kLanes + ceil_div<size_t>(padded, kStretchTokens);
  }

  RowSampler(const Matrix& logits, const SampleQuery& query, float* scratch)
      : logits_(logits), query_(query) {
    const size_t padded = round_up<size_t>(logits.cols, kLanes);
    keys_ = scratch + padded;
    work_ = keys_ + padded;
    weights_ = {scratch, work_ + padded + kLanes, static_cast<int>(padded)};
  }

  TokenResult sample() {
    const SamplingParams& params = query_.params;
    const bool greedy = params.is_greedy();
    softmax_ = softmax(logits_, query_.row, params.temperature, greedy ? nullptr : &weights_);
    if (!softmax_.finite()) return {kNoToken, 0, 0, 0};
    if (greedy) return {best_token(), softmax_.logprob(softmax_.maximum), 0, softmax_.entropy};

    total_ = softmax_.total;
    if (params.top_k > 0 && params.top_k < logits_.cols) {
      widen_logits();
      keep(keys_, top_k_cutoff(keys_, weights_.padded_count, params.top_k, work_));
    }
    Cutoff nucleus{0, 0, total_};
    if (params.top_p < 1) nucleus = find_nucleus();
    // The best token weighs 1, so min-p is a bound on the weights as they are.
    const auto min_weight = static_cast<float>(params.min_p * kBoundarySlack);
    if (min_weight > 0 && min_weight >= nucleus.key) {
      keep(weights_.values, {min_weight, 0, 0});
      nucleus = {0, 0, total_};
    }

    const int token = draw_within(nucleus);
    const float logit = element_at(logits_.row(query_.row), logits_.dtype, token);
    const double log_kept = __builtin_log(lesser(nucleus.kept, softmax_.total));
    return {token, softmax_.logprob(logit), static_cast<float>(softmax_.log_weight(logit) - log_kept),
            softmax_.entropy};
  }

 private:
  template <class Body>
  COPPICE_INLINE void for_each_logit_vector(const Body& body) const {
    with_dtype(logits_.dtype,
               [&]<DType Type>() { for_each_vector<Type>(logits_.row(query_.row), 0, logits_.cols, body); });
  }

  int best_token() const {
    constexpr uint32_t kAllLanes = (1U << kLanes) - 1;
    const Vec maximum = splat(softmax_.maximum);
    int best = -1;
    for_each_logit_vector([&](int first, Vec logit) {
      const uint32_t below = greater_bits(maximum, logit);
      if (below != kAllLanes && best < 0) best = first + __builtin_ctz(~below);
    });
    return greater(best, 0);  // Shared memory may have changed since the maximum was taken.
  }

  void widen_logits() {
    for_each_logit_vector([keys = keys_](int first, Vec logit) { store(keys + first, logit); });
  }

  Cutoff find_nucleus() {
    // The best token weighs 1, and always survives.
    const double target = greater(total_ * query_.params.top_p * kBoundarySlack, 0.5);
    const Cutoff cutoff = top_p_cutoff(weights_.values, weights_.padded_count, total_, target, work_);
    if (cutoff.key < 1) return cutoff;
    // Logits just short of the best also round to weight 1, and must not take its place.
    for_each_logit_vector([&](int first, Vec logit) {
      const Vec weight = load(weights_.values + first);
      store(weights_.values + first,
            if_greater(splat(softmax_.maximum), logit, min(weight, splat(kJustBelowOne)), weight));
    });
    return top_p_cutoff(weights_.values, weights_.padded_count, total_, target, work_);
  }

  // Zeroes the weights whose keys are cut off.
  void keep(const float* keys, const Cutoff& cutoff) {
    float* const weights = weights_.values;
    const Vec bound = splat(cutoff.key);
    int ties = cutoff.ties;
    total_ = 0;
    for (int begin = 0; begin < weights_.padded_count; begin += kStretchTokens) {
      const int end = begin + lesser(kStretchTokens, weights_.padded_count - begin);
      Vec sum = zeros();
      for (int i = begin; i < end; i += kLanes) {
        const Vec key = load(keys + i);
        Vec kept = if_greater(key, bound, load(weights + i), zeros());
        if (ties > 0 && __builtin_popcount(greater_bits(key, bound) | greater_bits(bound, key)) < kLanes) {
          float lanes[kLanes];
          store(lanes, kept);
          for (int lane = 0; lane < kLanes; ++lane) {
            if (keys[i + lane] == cutoff.key && ties-- > 0) lanes[lane] = weights[i + lane];
          }
          kept = load(lanes);
        }
        store(weights + i, kept);
        sum = sum + kept;
      }
      total_ += weights_.stretch_sums[begin / kStretchTokens] = sum_lanes(sum);
    }
  }

  // A draw from all the weights usually lands inside the nucleus, which saves a pass over the row.
  int draw_within(const Cutoff& nucleus) {
    uint32_t attempt = 0;
    for (; attempt < kMaxRejections && 2 * nucleus.kept >= total_; ++attempt) {
      const int token = draw(attempt);
      const float weight = weights_.values[token];
      if (weight > nucleus.key || (weight == nucleus.key && equals_before(token) < nucleus.ties))
        return token;
    }
    keep(weights_.values, nucleus);
    return draw(attempt);
  }

  int equals_before(int token) const {
    int count = 0;
    for (int i = 0; i < token; ++i) count += weights_.values[i] == weights_.values[token];
    return count;
  }

  // The first index at which the running sum passes `remaining`, or the last with any weight if rounding
  // keeps it from getting there. Leaves in `remaining` what was left on arrival.
  static int locate(const float* weights, int count, double& remaining) {
    int found = 0;
    for (int i = 0; i < count; ++i) {
      if (weights[i] > 0) found = i;
      if (remaining < weights[i]) return found;
      remaining -= weights[i];
    }
    remaining += weights[found];
    return found;
  }

  int draw(uint32_t attempt) const {
    double remaining = uniform(query_.random, attempt) * total_;
    const int stretches = ceil_div(logits_.cols, kStretchTokens);
    const int begin = locate(weights_.stretch_sums, stretches, remaining) * kStretchTokens;
    return begin + locate(weights_.values + begin, lesser(kStretchTokens, logits_.cols - begin), remaining);
  }

  const Matrix& logits_;
  const SampleQuery& query_;
  Softmax softmax_{};
  Weights weights_{};
  double total_ = 0;  // of weights_
  float* keys_;       // the logits as float32, for top-k
  float* work_;
};

// Draws at the adapted temperature, and reports at the base one.
TokenResult sample_adaptively(const Matrix& logits, SampleQuery query, float* scratch) {
  SamplingParams& params = query.params;
  const Softmax base = softmax(logits, query.row, params.temperature);
  const Softmax untempered = params.temperature == 1 ? base : softmax(logits, query.row, 1);
  if (!base.finite() || !untempered.finite()) return {kNoToken, 0, 0, 0};
  params.temperature = adapted_temperature(params.adaptive, params.temperature, untempered.entropy);
  const TokenResult drawn = RowSampler(logits, query, scratch).sample();
  if (drawn.token == kNoToken) return drawn;
  const float logit = element_at(logits.row(query.row), logits.dtype, drawn.token);
  return {drawn.token, base.logprob(logit), drawn.sampling_logprob, base.entropy};
}

TokenResult sample_row(const Matrix& logits, const SampleQuery& query, float* scratch) {
  return query.params.adapts() ? sample_adaptively(logits, query, scratch)
                               : RowSampler(logits, query, scratch).sample();
}

// Draws from an edited copy of the row, which other queries may be reading.
TokenResult sample_edited(const Matrix& logits, const SampleQuery& query) {
  const size_t padded = round_up<size_t>(logits.cols, kLanes);
  float* const copy = thread_scratch(padded + RowSampler::scratch_floats(logits.cols));
  with_dtype(logits.dtype, [&]<DType Type>() {
    for_each_vector<Type>(logits.row(query.row), 0, logits.cols,
                          [copy](int first, Vec logit) { store(copy + first, logit); });
  });
  for (int i = 0; i < query.edits.count; ++i) {
    const LogitEdit& edit = query.edits.items[i];
    copy[edit.token] = edit.apply(copy[edit.token]);
  }
  const TokenResult drawn =
      sample_row({copy, DType::kF32, 1, logits.cols}, {0, query.params, query.random}, copy + padded);
  const LogprobQuery own{query.row, query.params.temperature, greater(drawn.token, 0)};
  return with_own_logprob(drawn, token_logprob(logits, own));
}

}  // namespace

TokenResult sample(const Matrix& logits, const SampleQuery& query) {
  if (query.edits.any()) return sample_edited(logits, query);
  return sample_row(logits, query, thread_scratch(RowSampler::scratch_floats(logits.cols)));
}

}  // namespace coppice::COPPICE_ISA
