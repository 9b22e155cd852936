// The operations of Backend that `coppice bench` times. lib/bench/kernels describes their inputs.
#include <cmath>
#include <utility>

#include "binding/objective_values.h"
#include "binding/probe.h"

namespace coppice::binding {
namespace {

void require_shapes(bool fit) {
  if (!fit) throw Error("INVALID_ARGUMENT", "probe: the shapes do not fit");
}

Napi::Object object_with(const char* key, const Napi::Value& value) {
  Napi::Object object = Napi::Object::New(value.Env());
  object.Set(key, value);
  return object;
}

class LinearProbe final : public Probe {
 public:
  explicit LinearProbe(const Napi::Object& arguments)
      : Probe(arguments), in_(upload_rows(matrix_at(arguments, "input"))) {
    const Matrix source = matrix_at(arguments, "weight");
    require_shapes(source.cols == in_.cols && source.rows > 0);
    const bool is_int8 = bool_at(arguments, "int8");
    const size_t bytes = is_int8 ? backend().quantized_bytes(source.rows, source.cols)
                                 : backend().packed_bytes(source.dtype, source.rows, source.cols);
    const Buffer packed = backend().allocate(bytes);
    weight_ = {packed.get(), source.dtype, source.rows, source.cols, is_int8};
    if (is_int8) {
      backend().quantize(source, 0, weight_);
    } else {
      backend().pack(source, 0, weight_);
    }
    weights_ = replicate(download(packed.get(), bytes));
    out_ = allocate_rows(in_.rows, source.rows);
  }

  Napi::Object take(Napi::Env env) override {
    return object_with("output", take_array<float>(env, out_.data, out_.rows * out_.stride));
  }

 private:
  void call(int copy) override {
    weight_.data = weights_[copy];
    backend().linear(in_, weight_, nullptr, out_, Write::kStore);
  }

  Rows in_;
  Rows out_{};
  PackedWeight weight_{};
  Copies weights_;
};

// The copies are the layers of one cache, as in a model. Unless `shared`, each sequence gets blocks of its
// own.
class AttentionProbe final : public Probe {
 public:
  explicit AttentionProbe(const Napi::Object& arguments)
      : Probe(arguments),
        queries_(upload_rows(matrix_at(arguments, "queries"))),
        out_(allocate_rows(queries_.rows, queries_.cols)),
        layout_{copy_count(), int_at(arguments, "kvHeads"), int_at(arguments, "headDim")},
        tables_(vector_at<int32_t>(arguments, "blockTables")),
        slots_(queries_.rows, {-1, 0}) {
    const int sequences = int_at(arguments, "sequences");
    const int context = int_at(arguments, "context");
    const Matrix keys = matrix_at(arguments, "keys");
    const Matrix values = matrix_at(arguments, "values");
    const int blocks = keys.rows / kBlockTokens;
    const size_t width = ceil_div(context, kBlockTokens);
    require_shapes(sequences > 0 && context >= queries_.rows / sequences && queries_.rows % sequences == 0 &&
                   tables_.size() == width * sequences && layout_.head_dim > 0 &&
                   keys.cols == layout_.kv_head_count * layout_.head_dim && queries_.cols % keys.cols == 0 &&
                   keys.rows % kBlockTokens == 0 && values.rows == keys.rows && values.cols == keys.cols &&
                   std::ranges::all_of(tables_, [&](int block) { return block >= 0 && block < blocks; }));

    const std::vector<std::byte> written = write_blocks(keys, values);
    const size_t block_bytes = written.size() / blocks;
    const bool is_shared = bool_at(arguments, "shared");
    const int held = is_shared ? blocks : static_cast<int>(tables_.size());
    cache_ = static_cast<float*>(allocate(block_bytes * held * layout_.layer_count));
    for (int block = 0; block < held; ++block) {
      const int source = is_shared ? block : std::exchange(tables_[block], block);
      for (int layer = 0; layer < layout_.layer_count; ++layer) {
        backend().upload(std::span(written).subspan(source * block_bytes, block_bytes),
                         KvLayer{cache_, layout_, layer}.keys(block, 0));
      }
    }
    const int rows = queries_.rows / sequences;
    for (int i = 0; i < sequences; ++i) {
      spans_.push_back({i * rows, rows, context - rows, std::span(tables_).subspan(i * width, width)});
    }
  }

  Napi::Object take(Napi::Env env) override {
    return object_with("output", take_array<float>(env, out_.data, out_.rows * out_.stride));
  }

 private:
  // A cache of one layer, as the device writes it.
  std::vector<std::byte> write_blocks(const Matrix& keys, const Matrix& values) {
    const KvLayout layout{1, layout_.kv_head_count, layout_.head_dim};
    const size_t bytes = sizeof(float) * layout.block_floats() * (keys.rows / kBlockTokens);
    const Buffer cache = backend().allocate(bytes);
    std::vector<KvSlot> slots(keys.rows);
    for (int row = 0; row < keys.rows; ++row) slots[row] = {row / kBlockTokens, row % kBlockTokens};
    backend().prepare({{}, slots, {}}, layout);
    backend().write_kv({static_cast<float*>(cache.get()), layout, 0}, upload_rows(keys), upload_rows(values));
    return download(cache.get(), bytes);
  }

  void begin() override { backend().prepare({spans_, slots_, {}}, layout_); }
  void call(int copy) override { backend().attention({cache_, layout_, copy}, queries_, out_); }

  Rows queries_;
  Rows out_;
  KvLayout layout_;
  std::vector<int> tables_;
  std::vector<KvSlot> slots_;
  std::vector<SequenceSpan> spans_;
  float* cache_ = nullptr;
};

// Scores `tokens` if they are given, and otherwise draws with `topP`.
class SamplingProbe final : public Probe {
 public:
  explicit SamplingProbe(const Napi::Object& arguments)
      : Probe(arguments), logits_(matrix_at(arguments, "logits")), results_(logits_.rows) {
    const auto tokens = optional_span_at<int32_t>(arguments, "tokens", logits_.rows);
    for (int row = 0; row < logits_.rows; ++row) {
      if (tokens.empty()) {
        const SamplingParams params{.top_p = static_cast<float>(number_at(arguments, "topP"))};
        draws_.push_back({row, params, {0, 0, static_cast<uint32_t>(row)}});
      } else {
        require_shapes(tokens[row] >= 0 && tokens[row] < logits_.cols);
        scores_.push_back({row, 1, tokens[row]});
      }
    }
    copies_ = replicate(logits_);
  }

  Napi::Object take(Napi::Env env) override {
    Napi::Object out = object_with("tokens", take_field(env, &TokenResult::token, kNoToken));
    out.Set("logprobs", take_field(env, &TokenResult::logprob, NAN));
    out.Set("samplingLogprobs", take_field(env, &TokenResult::sampling_logprob, NAN));
    out.Set("entropy", take_field(env, &TokenResult::entropy, NAN));
    return out;
  }

 private:
  template <class T>
  Napi::Value take_field(Napi::Env env, T TokenResult::* field, T spoilt) {
    std::vector<T> values(results_.size());
    for (size_t row = 0; row < values.size(); ++row)
      values[row] = std::exchange(results_[row].*field, spoilt);
    return to_js(env, values);
  }

  void call(int copy) override {
    logits_.data = copies_[copy];
    if (draws_.empty()) return backend().token_logprobs(logits_, scores_, results_);
    backend().sample(logits_, draws_, results_);
  }

  Matrix logits_;
  Copies copies_;
  std::vector<SampleQuery> draws_;
  std::vector<LogprobQuery> scores_;
  std::vector<TokenResult> results_;
};

// From `logits` if they are given, and otherwise from the logprobs among the program's inputs.
class LossProbe final : public Probe {
 public:
  explicit LossProbe(const Napi::Object& arguments)
      : Probe(arguments),
        program_(Napi::Persistent(object_at(arguments, "program"))),
        objective_(objective_from(program_.Value())),
        packing_(packing_from(program_.Value())) {
    if (!has(arguments, "logits")) return;
    const Matrix logits = matrix_at(arguments, "logits");
    tokens_ = vector_at<int32_t>(arguments, "tokens");
    copies_ = replicate(logits);
    problem_.policy.rows = logits;
    problem_.tokens = tokens_;
    problem_.temperature = 1;
    problem_.gradient_scale = number_at(arguments, "gradScale");
    problem_.row_gradient = allocate(copies_.stride);
  }

  Napi::Object take(Napi::Env env) override {
    const std::unique_ptr<loss::Loss> loss = std::move(loss_);
    if (!loss) throw Error("INVALID_ARGUMENT", "probe: it has not run");
    Napi::Object out = report(*loss, program_.Value());
    out.Set("gradLogprobs", unpack(env, packing_, loss->slopes(), &loss::Slopes::logprob));
    if (!problem_.row_gradient) return out;
    const Matrix& logits = problem_.policy.rows;
    const size_t count = static_cast<size_t>(logits.rows) * logits.cols;
    if (logits.dtype == DType::kF32) {
      out.Set("gradLogits", take_array<float>(env, problem_.row_gradient, count));
    } else {
      out.Set("gradLogits", take_array<uint16_t>(env, problem_.row_gradient, count));
    }
    return out;
  }

 private:
  void call(int copy) override {
    loss_ = std::make_unique<loss::Loss>(objective_, packing_);
    if (!problem_.row_gradient) return backend().policy_loss(*loss_);
    problem_.policy.rows.data = copies_[copy];
    backend().logits_loss(problem_, *loss_);
  }

  Napi::ObjectReference program_;  // owns the arrays that the objective borrows
  loss::Objective objective_;
  loss::Packing packing_;
  std::vector<int> tokens_;
  Copies copies_;
  LogitsProblem problem_{};
  std::unique_ptr<loss::Loss> loss_;
};

template <class Kind>
Napi::Value open_probe(const Napi::Object& arguments) {
  return to_js(arguments.Env(), std::unique_ptr<Probe>(std::make_unique<Kind>(arguments)));
}

}  // namespace

void export_bench(Napi::Object exports) {
  export_function(exports, "linearProbe", open_probe<LinearProbe>);
  export_function(exports, "attentionProbe", open_probe<AttentionProbe>);
  export_function(exports, "samplingProbe", open_probe<SamplingProbe>);
  export_function(exports, "lossProbe", open_probe<LossProbe>);
}

}  // namespace coppice::binding
