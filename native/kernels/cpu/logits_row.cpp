#include "core/scratch.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/exp.h"
#include "kernels/cpu/simd/specialize.h"
#include "kernels/cpu/softmax.h"

namespace coppice::COPPICE_ISA {
namespace {

// A softmax with its weights kept.
struct Distribution {
  Softmax softmax;
  Weights weights;

  bool compute(const Matrix& logits, float temperature, Ahead ahead = Ahead::kWholeRow) {
    softmax = COPPICE_ISA::softmax(logits, 0, temperature, &weights, ahead);
    return softmax.finite();
  }
  COPPICE_INLINE Vec probabilities(int first) const {
    return load(weights.values + first) * splat(static_cast<float>(1 / softmax.total));
  }
  COPPICE_INLINE Vec log_weights(Vec logits) const {
    return (logits - splat(softmax.maximum)) * splat(softmax.scale);
  }
};

class RowPass {
 public:
  explicit RowPass(const LogitsRow& row) : row_(row), count_(row.logits.cols) {
    const size_t padded = round_up<size_t>(count_, kLanes);
    const int arrays = row.teacher.data ? 4 : 1;
    float* scratch = thread_scratch(arrays * padded + ceil_div<size_t>(padded, kStretchTokens));
    const auto weights_at = [&](int index) {
      return Weights{scratch + index * padded, scratch + arrays * padded, static_cast<int>(padded)};
    };
    policy_.weights = weights_at(0);
    if (!row.teacher.data) return;
    teacher_.weights = weights_at(1);
    teacher_logits_ = scratch + 2 * padded;
    extra_ = scratch + 3 * padded;
  }

  bool forward(loss::RowValues& values) {
    if (!policy_.compute(row_.logits, row_.temperature, row_.gradient ? Ahead::kFirstHalf : Ahead::kWholeRow))
      return false;
    const Softmax& softmax = policy_.softmax;
    if (row_.softmax) *row_.softmax = softmax;
    values = {softmax.logprob(element_at(row_.logits.data, row_.logits.dtype, row_.token)), softmax.entropy,
              0, 0};
    if (row_.wants_mean) {
      const double sum = sum_over(row_.logits, [&](int first, Vec logit) {
        return keep_first(policy_.log_weights(logit), lesser(count_ - first, kLanes), 0);
      });
      values.mean_logprob = static_cast<float>(sum / count_ - softmax.log_total);
    }
    if (!row_.teacher.data) return true;
    if (!prepare_teacher()) return false;
    divergence_ = divergence();
    values.divergence = static_cast<float>(divergence_ / extrapolation_);
    return true;
  }

  template <DType Type>
  void backward(const loss::RowGradients& gradients) const {
    const Softmax softmax = policy_.softmax;
    const GradientFactors factors =
        gradient_factors(softmax, gradients, row_.divergence.forward, divergence_, extrapolation_);
    const Vec level = splat(factors.level);
    const Vec tilt = splat(factors.tilt);
    const Vec extra_factor = splat(factors.extra);
    const float* const weights = policy_.weights.values;
    const float* const extra = extra_;
    void* const gradient = row_.gradient;
    const int count = count_;
    const int token = row_.token;
    const char* const second_half = next_row(row_.logits, 0) + count * size_of(Type) / 2;

    for_each_vector<Type>(
        row_.logits.data, 0, count, [&](int first, Vec logit) __attribute__((always_inline)) {
          __builtin_prefetch(second_half + first * size_of(Type) / 2, 0, 2);
          const Vec log_weight = clamp_exponent((logit - splat(softmax.maximum)) * splat(softmax.scale));
          Vec slope = load(weights + first) * fma(tilt, log_weight, level);
          if (extra) slope = fma(extra_factor, load(extra + first), slope);
          if (first == token / kLanes * kLanes) [[unlikely]] {
            float onehot[kLanes] = {};
            onehot[token - first] = factors.onehot;
            slope = slope + load(onehot);
          }
          store_as<Type>(gradient, first, count - first, slope);
        });
  }

 private:
  // Sums term(first, vector) over the first row of `matrix`.
  template <class Term>
  double sum_over(const Matrix& matrix, const Term& term) const {
    double total = 0;
    for (int begin = 0; begin < count_; begin += kStretchTokens) {
      Vec sum = zeros();
      with_dtype(matrix.dtype, [&]<DType Type>() {
        for_each_vector<Type>(matrix.data, begin, begin + lesser(kStretchTokens, count_ - begin),
                              [&](int first, Vec values) { sum = sum + term(first, values); });
      });
      total += sum_lanes(sum);
    }
    return total;
  }

  // Leaves the target in teacher_ and teacher_logits_.
  bool prepare_teacher() {
    const Matrix widened{teacher_logits_, DType::kF32, 1, count_};
    with_dtype(row_.teacher.dtype, [&]<DType Type>() {
      for_each_vector<Type>(row_.teacher.data, 0, count_,
                            [&](int first, Vec logit) { store(teacher_logits_ + first, logit); });
    });
    if (!teacher_.compute(widened, row_.temperature)) return false;
    if (!row_.contrast.data) return true;

    Distribution contrast{{}, teacher_.weights};
    contrast.weights.values = extra_;
    if (!contrast.compute(row_.contrast, row_.temperature)) return false;
    const double distance = sum_over(widened, [&](int first, Vec) {
      return and_bits(teacher_.probabilities(first) - contrast.probabilities(first), 0x7fffffffU);
    });
    extrapolation_ = row_.divergence.extrapolation * distance + row_.divergence.min_extrapolation;
    with_dtype(row_.contrast.dtype, [&]<DType Type>() {
      for_each_vector<Type>(row_.contrast.data, 0, count_, [&](int first, Vec other) {
        const Vec logit = load(teacher_logits_ + first);
        const Vec moved = fma(splat(static_cast<float>(extrapolation_)), logit - other, logit);
        store(teacher_logits_ + first, if_greater(logit, splat(-kInfinity), moved, logit));
      });
    });
    return teacher_.compute(widened, row_.temperature);
  }

  // Leaves in extra_ the part of the gradient that is not a multiple of p: q, or p (ln p - ln q).
  double divergence() {
    const bool forward = row_.divergence.forward;
    const Vec shift = splat(static_cast<float>(teacher_.softmax.log_total - policy_.softmax.log_total));
    return sum_over(row_.logits, [&](int first, Vec logit) {
      const Vec gap =
          policy_.log_weights(logit) - teacher_.log_weights(load(teacher_logits_ + first)) + shift;
      const Vec probability = forward ? teacher_.probabilities(first) : policy_.probabilities(first);
      const Vec term =
          if_greater(probability, zeros(), probability * (forward ? zeros() - gap : gap), zeros());
      store(extra_ + first, forward ? probability : term);
      return term;
    });
  }

  const LogitsRow& row_;
  int count_;
  Distribution policy_{};
  Distribution teacher_{};
  float* teacher_logits_ = nullptr;
  float* extra_ = nullptr;
  double divergence_ = 0;
  double extrapolation_ = 1;
};

}  // namespace

bool logits_row(const LogitsRow& row, loss::RowValues& values) {
  RowPass pass(row);
  if (!pass.forward(values)) return false;
  if (!row.gradient) return true;
  const loss::RowGradients gradients = row.find_gradients(row.context, values);
  with_dtype(row.logits.dtype, [&]<DType Type>() { pass.backward<Type>(gradients); });
  return true;
}

}  // namespace coppice::COPPICE_ISA
