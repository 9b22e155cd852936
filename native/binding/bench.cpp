// The operations of Backend that `coppice bench` times. lib/bench/kernels describes their inputs.
#include <cmath>
#include <numeric>
#include <utility>

#include "binding/loss_program.h"
#include "binding/probe.h"
#include "model/buffers.h"
#include "model/spec.h"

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
    const auto precision = choice_at<Precision>(arguments, "precision", {"exact", "bf16", "int8"});
    require_shapes(precision != Precision::kBf16 || source.dtype == DType::kBf16);
    const bool is_int8 = precision == Precision::kInt8;
    const size_t bytes = is_int8 ? backend().quantized_bytes(source.rows, source.cols)
                                 : backend().packed_bytes(source.dtype, source.rows, source.cols);
    const Buffer packed = backend().allocate(bytes);
    weight_ = {packed.get(), source.dtype, source.rows, source.cols, precision};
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
        cache_{nullptr,
               {copy_count(), int_at(arguments, "kvHeads"), int_at(arguments, "headDim"),
                choice_at<KvDType>(arguments, "kvDtype", {"f32", "f16", "bf16", "int8"})}},
        params_{AttentionSpec::default_scale(cache_.shape.head_dim), 0},
        tables_(vector_at<int32_t>(arguments, "blockTables")),
        slots_(queries_.rows, {-1, 0}) {
    const int sequences = int_at(arguments, "sequences");
    const int context = int_at(arguments, "context");
    const Matrix keys = matrix_at(arguments, "keys");
    const Matrix values = matrix_at(arguments, "values");
    const int blocks = keys.rows / kBlockTokens;
    const size_t width = ceil_div(context, kBlockTokens);
    require_shapes(sequences > 0 && context >= queries_.rows / sequences && queries_.rows % sequences == 0 &&
                   tables_.size() == width * sequences && cache_.shape.head_dim > 0 &&
                   keys.cols == cache_.shape.kv_head_count * cache_.shape.head_dim &&
                   queries_.cols % keys.cols == 0 && keys.rows % kBlockTokens == 0 &&
                   values.rows == keys.rows && values.cols == keys.cols &&
                   std::ranges::all_of(tables_, [&](int block) { return block >= 0 && block < blocks; }));

    std::vector<int> sources(blocks);  // for each block of the cache, that of `keys` and `values`
    std::iota(sources.begin(), sources.end(), 0);
    if (!bool_at(arguments, "shared")) {
      sources = tables_;
      std::iota(tables_.begin(), tables_.end(), 0);
    }
    fill_cache(sources, upload_rows(keys), upload_rows(values));
    const int rows = queries_.rows / sequences;
    for (int i = 0; i < sequences; ++i) {
      spans_.push_back({i * rows, rows, context - rows, std::span(tables_).subspan(i * width, width)});
    }
  }

  Napi::Object take(Napi::Env env) override {
    return object_with("output", take_array<float>(env, out_.data, out_.rows * out_.stride));
  }

 private:
  void fill_cache(std::span<const int> sources, const Rows& keys, const Rows& values) {
    cache_.data = allocate(sources.size() * backend().kv_block_bytes(cache_.shape));
    const int rows = static_cast<int>(sources.size()) * kBlockTokens;
    std::vector<int> source_rows(rows);
    std::vector<KvSlot> slots(rows);
    for (int row = 0; row < rows; ++row) {
      slots[row] = {row / kBlockTokens, row % kBlockTokens};
      source_rows[row] = sources[slots[row].block] * kBlockTokens + slots[row].offset;
    }
    DeviceIndices indices(backend(), rows);
    indices.upload(source_rows);
    const DeviceRows all_keys(backend(), rows, keys.cols);
    const DeviceRows all_values(backend(), rows, keys.cols);
    backend().gather(keys, indices.data(), all_keys.first(rows));
    backend().gather(values, indices.data(), all_values.first(rows));
    backend().prepare({{}, slots, {}}, cache_.shape, {});
    for (int layer = 0; layer < cache_.shape.layer_count; ++layer)
      backend().write_kv(cache_, layer, all_keys.first(rows), all_values.first(rows));
    download(cache_.data, 1);  // waits for the device
  }

  void begin() override { backend().prepare({spans_, slots_, {}}, cache_.shape, {&params_.window, 1}); }
  void call(int copy) override { backend().attention(cache_, copy, params_, queries_, out_); }

  Rows queries_;
  Rows out_;
  KvCache cache_;
  AttentionParams params_;
  std::vector<int> tables_;
  std::vector<KvSlot> slots_;
  std::vector<SequenceSpan> spans_;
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
  Napi::Value take_field(Napi::Env env, T TokenResult::* field, T cleared) {
    std::vector<T> values(results_.size());
    for (size_t row = 0; row < values.size(); ++row)
      values[row] = std::exchange(results_[row].*field, cleared);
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
        arrays_(Napi::Persistent(object_at(arguments, "program"))),
        program_(arrays_.Value(), has(arguments, "logits")) {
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
    Napi::Object out = program_.report(env, *loss);
    out.Set("gradLogprobs", unpack(env, program_.packing(), loss->gradients(), &loss::RowGradients::logprob));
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
    loss_ = std::make_unique<loss::Loss>(program_.objective(), program_.packing());
    if (!problem_.row_gradient) return backend().policy_loss(*loss_);
    problem_.policy.rows.data = copies_[copy];
    backend().logits_loss(problem_, *loss_);
  }

  Napi::ObjectReference arrays_;  // owns what the program borrows
  LossProgram program_;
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
