#include <algorithm>

#include "capi/batch.h"
#include "capi/context.h"
#include "kernels/loss/bind.h"

namespace coppice::capi {
namespace {

// One field of each unmasked token in its place, and zeros elsewhere.
template <class Item, class Field>
void unpack(const loss::Packing& packing, std::span<const Item> items, Field Item::* field, float* out) {
  if (!out) return;
  std::fill_n(out, packing.row_count, 0.0F);
  for (size_t token = 0; token < items.size(); ++token) {
    out[packing.rows[token]] = static_cast<float>(items[token].*field);
  }
}

// What the three losses share.
class LossCall {
 public:
  LossCall(const coppice_objective* objective, const coppice_batch* batch, bool from_logits,
           coppice_loss* out)
      : given_(required("batch", batch)),
        batch_(batch_from(given_)),
        bound_(required("objective", objective).compiled, batch_, from_logits),
        out_(required("loss", out)) {
    for (float* array : {out_.grad_logprobs, out_.grad_entropy, out_.logprobs, out_.entropy}) {
      optional_span_of("an array of loss", array, 1);
    }
  }

  void from_logprobs(coppice_context* context) {
    loss::Loss loss(bound_.objective(), batch_.packing());
    Turn(context)->policy_loss(loss);
    finish(loss);
  }

  LogitsProblem problem_for(const LogitsSource& policy, const int32_t* ids,
                            const coppice_loss_options* given) {
    const coppice_loss_options options =
        given ? required("options", given) : coppice_loss_options COPPICE_LOSS_DEFAULTS;
    require_within("temperature", options.temperature, 0);
    require_within("grad_scale", options.grad_scale, -DBL_MAX, DBL_MAX);
    require_within("chunk_bytes", static_cast<double>(options.chunk_bytes), 1);
    const int rows = batch_.packing().row_count;
    if (policy.rows.rows != rows) {
      refuse(policy.head ? "hidden.rows" : "logits.rows", "one for each of " + show(rows) + " tokens",
             show(policy.rows.rows));
    }
    LogitsProblem problem{};
    problem.policy = policy;
    problem.tokens = span_of("ids", ids, rows);
    problem.temperature = options.temperature;
    problem.gradient_scale = options.grad_scale;
    problem.chunk_bytes = options.chunk_bytes;
    bound_.describe(problem, [&](const std::string& name) { return find_teacher(given_, name); });
    return problem;
  }

  void from_logits(coppice_context* context, const LogitsProblem& problem) {
    loss::Loss loss(bound_.objective(), batch_.packing());
    const std::vector<loss::RowValues> values = Turn(context)->logits_loss(problem, loss);
    unpack(loss.packing(), std::span(values), &loss::RowValues::logprob, out_.logprobs);
    unpack(loss.packing(), std::span(values), &loss::RowValues::entropy, out_.entropy);
    finish(loss);
  }

 private:
  void finish(const loss::Loss& loss) {
    out_.value = loss.value();
    out_.metric_count = 0;
    for (const auto& [name, value] : bound_.metrics(loss)) out_.metrics[out_.metric_count++] = {name, value};
    unpack(loss.packing(), loss.gradients(), &loss::RowGradients::logprob, out_.grad_logprobs);
    unpack(loss.packing(), loss.gradients(), &loss::RowGradients::entropy, out_.grad_entropy);
  }

  const coppice_batch& given_;
  loss::Batch batch_;
  loss::BoundObjective bound_;
  coppice_loss& out_;
};

// With `in_place`, the output is the policy's logits.
void require_apart_from(const char* name, const Matrix& output, const LogitsProblem& problem, bool in_place) {
  for (const auto& source :
       {in_place ? std::nullopt : std::optional(problem.policy), problem.teacher, problem.contrast}) {
    if (!source) continue;
    require_apart(name, output, source->rows);
    if (source->head) require_apart(name, output, *source->head);
  }
}

}  // namespace
}  // namespace coppice::capi

using namespace coppice;
using namespace coppice::capi;

coppice_status coppice_policy_loss(coppice_context* context, const coppice_objective* objective,
                                   const coppice_batch* batch, coppice_loss* loss) {
  return guarded([&] { LossCall(objective, batch, false, loss).from_logprobs(context); });
}

coppice_status coppice_logits_loss(coppice_context* context, const coppice_objective* objective,
                                   const coppice_batch* batch, const coppice_matrix* logits,
                                   const int32_t* ids, const coppice_loss_options* options, void* grad_logits,
                                   coppice_loss* loss) {
  return guarded([&] {
    LossCall call(objective, batch, true, loss);
    const Matrix rows = matrix_of("logits", logits);
    LogitsProblem problem = call.problem_for({rows, std::nullopt}, ids, options);
    require_apart_from("grad_logits", gradient_of("grad_logits", grad_logits, rows.dtype, rows), problem,
                       grad_logits == rows.data);
    problem.row_gradient = grad_logits;
    call.from_logits(context, problem);
  });
}

coppice_status coppice_head_loss(coppice_context* context, const coppice_objective* objective,
                                 const coppice_batch* batch, const coppice_matrix* hidden,
                                 const coppice_matrix* weight, const int32_t* ids,
                                 const coppice_loss_options* options, float* grad_hidden, float* grad_weight,
                                 coppice_loss* loss) {
  return guarded([&] {
    LossCall call(objective, batch, true, loss);
    LogitsProblem problem = call.problem_for(head_source("", hidden, weight), ids, options);
    const Matrix of_rows = gradient_of("grad_hidden", grad_hidden, DType::kF32, problem.policy.rows);
    require_apart_from("grad_hidden", of_rows, problem, false);
    if (grad_weight) {
      const Matrix of_head =
          gradient_of("grad_weight", grad_weight, DType::kF32, matrix_of("weight", weight));
      require_apart_from("grad_weight", of_head, problem, false);
      require_apart("grad_weight", of_head, of_rows);
    }
    problem.row_gradient = grad_hidden;
    problem.head_gradient = grad_weight;
    call.from_logits(context, problem);
  });
}
