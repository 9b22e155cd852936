#include "model/layers/attention.h"

#include <optional>

#include "core/error.h"
#include "model/layers/linear.h"
#include "model/layers/norm.h"

namespace coppice {
namespace {

// Causal attention with grouped queries, over the paged cache.
class AttentionLayer final : public Sublayer {
 public:
  AttentionLayer(const LayerBuilder& builder, const std::string& prefix, const AttentionSpec& spec,
                 int cache_layer, const Rope* rope)
      : spec_(spec),
        cache_layer_(cache_layer),
        rope_(rope),
        in_(builder, prefix + "qkv", spec.qkv_size(), builder.spec.hidden_size),
        out_(builder, prefix + "attentionOut", builder.spec.hidden_size, spec.query_size()),
        qkv_(builder.memory.forward.add("qkv", spec.qkv_size())),
        attended_(builder.memory.forward.add("attended", spec.query_size())),
        saved_unnormed_(builder.memory.save(spec.has_head_norms ? spec.query_size() + spec.kv_size() : 0)),
        saved_queries_(builder.memory.save(spec.query_size())),
        saved_attended_(builder.memory.save(spec.query_size())),
        qkv_gradient_(builder.memory.backward.add("qkv gradient", spec.qkv_size())),
        attended_gradient_(builder.memory.backward.add("attended gradient", spec.query_size())) {
    if (!spec.has_head_norms) return;
    head_norms_ = {{builder, prefix + "queryNorm", spec.head_dim},
                   {builder, prefix + "keyNorm", spec.head_dim}};
  }

  bool mixes_tokens() const override { return true; }
  int feature_size() const override { return spec_.query_size(); }

  Rows compute_features(const ForwardPass& pass, const Rows& in) const override {
    const Rows qkv = pass.buffers.at(qkv_, in.rows);
    const Rows attended = pass.buffers.at(attended_, in.rows);
    in_.forward(pass, in, qkv, Write::kStore);
    if (head_norms_) {
      pass.save(saved_unnormed_, queries_and_keys(qkv));
      head_norms_->query.forward(pass.backend, queries(qkv), queries(qkv));
      head_norms_->key.forward(pass.backend, keys(qkv), keys(qkv));
    }
    if (rope_) rope_->forward(pass, queries_and_keys(qkv));
    pass.backend.write_kv(pass.cache, cache_layer_, keys(qkv), values(qkv));
    pass.backend.copy_kv(pass.cache, cache_layer_);
    pass.backend.attention(pass.cache, cache_layer_, {spec_.scale, spec_.window}, queries(qkv), attended);
    pass.save(saved_queries_, queries(qkv));
    pass.save(saved_attended_, attended);
    return attended;
  }

  void project(const ForwardPass& pass, const Rows& features, const Rows& out, Write write) const override {
    out_.forward(pass, features, out, write);
  }

  void backward(const BackwardPass& pass, const Rows& in, const Rows& out_gradient,
                const Rows& in_gradient) const override {
    const Rows attended = pass.saved.at(saved_attended_);
    const Rows attended_gradient = pass.buffers.at(attended_gradient_, in.rows);
    const Rows gradient = pass.buffers.at(qkv_gradient_, in.rows);
    const Rows kv_gradient = pass.kv_gradients.layer(cache_layer_);

    out_.backward(pass, attended, out_gradient, attended_gradient);
    pass.training.attention_backward(
        pass.cache, cache_layer_, {spec_.scale, spec_.window},
        {pass.saved.at(saved_queries_), attended, attended_gradient, queries(gradient), kv_gradient});
    // Every token that continues these rows has gone backward, so the gradient of their keys and values is
    // whole.
    pass.backend.gather(kv_gradient.slice(pass.first_kv_row, in.rows), nullptr,
                        gradient.columns(spec_.query_size(), 2 * spec_.kv_size()));
    if (rope_) rope_->backward(pass, queries_and_keys(gradient));
    if (head_norms_) {
      const Rows unnormed = pass.saved.at(saved_unnormed_);
      head_norms_->query.backward(pass.training, queries(unnormed), queries(gradient), queries(gradient));
      head_norms_->key.backward(pass.training, keys(unnormed), keys(gradient), keys(gradient));
    }
    in_.backward(pass, in, gradient, in_gradient);
  }

 private:
  struct HeadNorms {
    NormLayer query;
    NormLayer key;
  };

  // Of rows that are [queries | keys | values].
  Rows queries(const Rows& qkv) const { return qkv.columns(0, spec_.query_size()); }
  Rows keys(const Rows& qkv) const { return qkv.columns(spec_.query_size(), spec_.kv_size()); }
  Rows values(const Rows& qkv) const {
    return qkv.columns(spec_.query_size() + spec_.kv_size(), spec_.kv_size());
  }
  Rows queries_and_keys(const Rows& qkv) const {
    return qkv.columns(0, spec_.query_size() + spec_.kv_size());
  }

  AttentionSpec spec_;
  int cache_layer_;
  const Rope* rope_;
  Linear in_;
  Linear out_;
  std::optional<HeadNorms> head_norms_;
  BufferId qkv_;
  BufferId attended_;
  ActivationId saved_unnormed_;  // queries and keys before their norms
  ActivationId saved_queries_;
  ActivationId saved_attended_;
  BufferId qkv_gradient_;
  BufferId attended_gradient_;
};

}  // namespace

std::unique_ptr<Sublayer> make_attention(const LayerBuilder& builder, const std::string& prefix,
                                         const AttentionSpec& spec, int cache_layer, const Rope* rope) {
  const KvShape cache = builder.spec.kv_shape();
  if (spec.kv_head_count != cache.kv_head_count || spec.head_dim != cache.head_dim)
    throw Error("INVALID_MODEL", "every layer must have the same number and size of key-value heads");
  if (spec.window < 0) throw Error("INVALID_MODEL", "a sliding window cannot be negative");
  return std::make_unique<AttentionLayer>(builder, prefix, spec, cache_layer, rope);
}

}  // namespace coppice
