// A block takes a row from its logits to their gradient. It keeps no weights: computing them again costs
// less than memory traffic would. logits_gradient.h has the formulas.
#include <cmath>

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/softmax.h"
#include "kernels/loss/token_term.h"

namespace coppice::cuda {
namespace {

// Fewer rows in flight are likelier to be in the L2 cache for their second pass.
constexpr int kRowThreads = 512;
constexpr int kTeacherRowThreads = 256;  // which need more registers

struct RowTask {
  loss::Place place;  // its token is -1 for a masked row
  int id;
};

struct LossPass {
  Matrix logits;
  Matrix teacher;  // null data for none
  Matrix contrast;
  Divergence divergence;
  float scale;
  bool wants_mean;
  const RowTask* tasks;
  loss::RowValues* values;  // [token]; the logprob is NaN where a row is not finite

  void* gradient;  // null for none
  double gradient_scale;
  const loss::RowGradients* gradients;  // [token], or null to take them from `program`
  loss::Program program;
};

// Shared memory holds a BlockReducer, and then the stretch sums of each of these that a row needs.
enum Distribution : uint8_t { kPolicy, kTeacher, kContrast, kExtrapolated, kDistributions };

template <bool WithTeacher>
class RowPass {
 public:
  __device__ RowPass(const LossPass& pass, int row)
      : pass_(pass), row_(row), logits_(LogitRow::of(pass.logits, row)) {}

  // False if a row is not finite.
  __device__ bool forward(int id, loss::RowValues& values) {
    const float logit = logits_[id];  // Before a barrier, since the gradient may take its place.
    policy_ = softmax_of(kPolicy, [&](int stretch) { return logits_.load(stretch); });
    if (!policy_.finite()) return false;
    values = {policy_.logprob(logit), policy_.entropy, 0, 0};
    if (pass_.wants_mean) values.mean_logprob = mean_logprob();
    if constexpr (WithTeacher) {
      if (!prepare_teacher()) return false;
      divergence_ =
          sum_over([&](int stretch) { return teacher_terms(logits_.load(stretch), stretch, false); });
      values.divergence = static_cast<float>(divergence_ / extrapolation_);
    }
    return true;
  }

  __device__ void backward(int id, const loss::RowGradients& gradients) const {
    const GradientFactors factors =
        gradient_factors(policy_, gradients, pass_.divergence.forward, divergence_, extrapolation_);
    // From the end, which was read last and is likeliest to be in the cache.
    for (int stretch = logits_.stretches() - 1 - warp_index(); stretch >= 0; stretch -= warp_count()) {
      const Stretch logits = logits_.load(stretch);
      Stretch extra{};
      if constexpr (WithTeacher) extra = teacher_terms(logits, stretch, true);
      Stretch gradient;
      COPPICE_CUDA_UNROLL for (int i = 0; i < kLaneTokens; ++i) {
        const float log_weight = clamp_exponent(policy_.log_weight(logits[i]));
        gradient[i] = exp_clamped(log_weight) * fmaf(factors.tilt, log_weight, factors.level);
        if constexpr (WithTeacher) gradient[i] = fmaf(factors.extra, extra[i], gradient[i]);
        if (Stretch::token(stretch, i) == id) gradient[i] += factors.onehot;
      }
      store(stretch, gradient);
    }
  }

  __device__ void clear() const {
    for (int stretch = warp_index(); stretch < logits_.stretches(); stretch += warp_count())
      store(stretch, {});
  }

 private:
  __device__ void store(int stretch, const Stretch& gradient) const {
    with_dtype(logits_.dtype, [&]<DType Type>() {
      void* const row =
          static_cast<char*>(pass_.gradient) + static_cast<size_t>(row_) * logits_.count * size_of(Type);
      COPPICE_CUDA_UNROLL for (int q = 0; q < kLaneQuads; ++q) {
        store_quad<Type>(row, Stretch::token(stretch, q * kQuad), logits_.count, gradient.quads[q]);
      }
    });
  }

  template <class Load>
  __device__ Softmax softmax_of(Distribution distribution, const Load& load) const {
    const int stretches = logits_.stretches();
    StretchSum* const sums =
        reinterpret_cast<StretchSum*>(shared_memory<BlockReducer>() + 1) + distribution * stretches;
    for (int stretch = warp_index(); stretch < stretches; stretch += warp_count()) {
      const StretchSum sum = sum_stretch(load(stretch), pass_.scale);
      if (lane_index() == 0) sums[stretch] = sum;
    }
    __syncthreads();
    return fold_stretches(sums, stretches, pass_.scale);
  }

  // Adds up terms(stretch) over the vocabulary.
  template <class Terms>
  __device__ double sum_over(const Terms& terms) const {
    double total = 0;
    for (int stretch = warp_index(); stretch < logits_.stretches(); stretch += warp_count()) {
      const Stretch values = terms(stretch);
      float sum = 0;
      COPPICE_CUDA_UNROLL for (int i = 0; i < kLaneTokens; ++i) {
        sum += Stretch::token(stretch, i) < logits_.count ? values[i] : 0;
      }
      total += sum;
    }
    return shared_memory<BlockReducer>()->sum(total);
  }

  __device__ float mean_logprob() const {
    const double sum = sum_over([&](int stretch) {
      Stretch values = logits_.load(stretch);
      COPPICE_CUDA_UNROLL for (int i = 0; i < kLaneTokens; ++i) values[i] = policy_.log_weight(values[i]);
      return values;
    });
    return static_cast<float>(sum / logits_.count - policy_.log_total);
  }

  __device__ Stretch load_teacher(int stretch) const {
    return LogitRow::of(pass_.teacher, row_).load(stretch);
  }
  __device__ Stretch load_contrast(int stretch) const {
    return LogitRow::of(pass_.contrast, row_).load(stretch);
  }

  // The teacher's logits, moved away from the contrast's if there is one.
  __device__ Stretch load_target(int stretch) const {
    Stretch logits = load_teacher(stretch);
    if (!pass_.contrast.data) return logits;
    const Stretch other = load_contrast(stretch);
    COPPICE_CUDA_UNROLL for (int i = 0; i < kLaneTokens; ++i) {
      if (logits[i] > -INFINITY)
        logits[i] = fmaf(static_cast<float>(extrapolation_), logits[i] - other[i], logits[i]);
    }
    return logits;
  }

  __device__ static float probability(const Softmax& softmax, float logit) {
    return weight_of(softmax, logit) * static_cast<float>(1 / softmax.total);
  }

  __device__ bool prepare_teacher() {
    target_ = softmax_of(kTeacher, [&](int stretch) { return load_teacher(stretch); });
    if (!pass_.contrast.data || !target_.finite()) return target_.finite();
    const Softmax contrast = softmax_of(kContrast, [&](int stretch) { return load_contrast(stretch); });
    if (!contrast.finite()) return false;
    const double distance = sum_over([&](int stretch) {
      Stretch values = load_teacher(stretch);
      const Stretch other = load_contrast(stretch);
      COPPICE_CUDA_UNROLL for (int i = 0; i < kLaneTokens; ++i) {
        values[i] = fabsf(probability(target_, values[i]) - probability(contrast, other[i]));
      }
      return values;
    });
    extrapolation_ = pass_.divergence.extrapolation * distance + pass_.divergence.min_extrapolation;
    target_ = softmax_of(kExtrapolated, [&](int stretch) { return load_target(stretch); });
    return target_.finite();
  }

  // The terms of the KL divergence, or the part of its gradient that is not a multiple of p.
  __device__ Stretch teacher_terms(const Stretch& logits, int stretch, bool for_gradient) const {
    const bool forward = pass_.divergence.forward;
    const auto shift = static_cast<float>(target_.log_total - policy_.log_total);
    Stretch values = load_target(stretch);
    COPPICE_CUDA_UNROLL for (int i = 0; i < kLaneTokens; ++i) {
      const float gap = policy_.log_weight(logits[i]) - target_.log_weight(values[i]) + shift;
      const float chance = forward ? probability(target_, values[i]) : probability(policy_, logits[i]);
      const float term = chance > 0 ? chance * (forward ? -gap : gap) : 0;
      values[i] = forward && for_gradient ? chance : term;
    }
    return values;
  }

  const LossPass& pass_;
  int row_;
  LogitRow logits_;
  Softmax policy_{};
  Softmax target_{};
  double divergence_ = 0;
  double extrapolation_ = 1;
};

template <bool WithTeacher>
__global__ void __launch_bounds__(WithTeacher ? kTeacherRowThreads : kRowThreads)
    logits_loss_kernel(LossPass pass) {
  const RowTask task = pass.tasks[blockIdx.x];
  RowPass<WithTeacher> row(pass, static_cast<int>(blockIdx.x));
  if (task.place.token < 0) {
    if (pass.gradient) row.clear();
    return;
  }
  loss::RowValues values{};
  const bool finite = row.forward(task.id, values);
  if (!finite) values.logprob = NAN;
  if (thread_index() == 0) pass.values[task.place.token] = values;
  if (!finite || !pass.gradient) return;
  // Every thread works these out for itself, which takes no longer than waiting for one to do it.
  const loss::RowGradients gradients = pass.gradients
                                           ? pass.gradients[task.place.token]
                                           : loss::local_gradients(pass.program, task.place, values.logprob);
  row.backward(task.id, gradients.times(pass.gradient_scale));
}

void run_pass(const Stream& stream, const LossPass& pass) {
  const bool with_teacher = pass.teacher.data != nullptr;
  const size_t sums =
      static_cast<size_t>(with_teacher ? kDistributions : 1) * stretch_count(pass.logits.cols);
  launch(stream,
         {"logits_loss", dim3(pass.logits.rows), with_teacher ? kTeacherRowThreads : kRowThreads,
          sizeof(BlockReducer) + sums * sizeof(StretchSum)},
         with_teacher ? logits_loss_kernel<true> : logits_loss_kernel<false>, pass);
}

std::vector<RowTask> tasks_of(const loss::Packing& packing, std::span<const int> ids) {
  std::vector<RowTask> tasks(packing.row_count, {{-1, 0}, 0});
  for (int token = 0; token < packing.token_count(); ++token) {
    tasks[packing.rows[token]] = {{token, packing.sequences[token]}, ids[packing.rows[token]]};
  }
  return tasks;
}

}  // namespace

std::vector<loss::RowValues> logits_loss(Arena& arena, const LogitsProblem& problem, loss::Loss& loss) {
  const loss::Packing& packing = loss.packing();
  if (problem.head_count() > 0)
    throw Error("UNAVAILABLE", "a loss through the output head runs on the CPU only");
  problem.check(packing);
  std::vector<loss::RowValues> values(packing.token_count());
  LossPass pass{
      .logits = problem.policy.rows,
      .teacher = problem.teacher ? problem.teacher->rows : Matrix{},
      .contrast = problem.contrast ? problem.contrast->rows : Matrix{},
      .divergence = problem.divergence,
      .scale = scale_for(problem.temperature),
      .wants_mean = problem.wants_mean,
      .tasks = arena.put(tasks_of(packing, problem.tokens)).data(),
      .values = arena.take<loss::RowValues>(values.size()).data(),
      .gradient = loss.local() ? problem.row_gradient : nullptr,
      .gradient_scale = problem.gradient_scale,
      .gradients = nullptr,
      .program = loss.local() ? put_program(arena, loss.program()) : loss::Program{},
  };
  run_pass(arena.stream(), pass);
  arena.queue().download_all(pass.values, std::span(values));
  for (size_t token = 0; token < values.size(); ++token) {
    if (std::isnan(values[token].logprob)) throw problem.non_finite(packing.rows[token]);
  }
  policy_loss(arena, loss, values);
  if (!loss.local()) {
    pass.gradient = problem.row_gradient;
    pass.gradients = arena.put(loss.gradients()).data();
    run_pass(arena.stream(), pass);
    arena.queue().wait();
  }
  return values;
}

}  // namespace coppice::cuda
