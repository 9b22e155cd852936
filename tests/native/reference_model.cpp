#include "reference_model.h"

#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

namespace coppice::test {

ReferenceModel::ReferenceModel(ModelSpec spec, const WeightSources& weights, const WeightSources& adapter)
    : spec_(std::move(spec)) {
  for (const WeightSources* sources : {&weights, &adapter}) {
    for (const auto& [name, parts] : *sources) {
      const TensorSource& part = parts.front();
      const size_t count = static_cast<size_t>(part.rows) * part.cols;
      std::vector<std::byte> bytes(count * size_of(part.dtype));
      part.read(0, bytes);
      for (size_t i = 0; i < count; ++i) tensors_[name].push_back(element_at(bytes.data(), part.dtype, i));
    }
  }
}

std::vector<ReferenceModel::Score> ReferenceModel::score(std::span<const int> tokens,
                                                         double temperature) const {
  std::vector<std::vector<Vector>> histories(spec_.layers.size());
  std::vector<Score> scores;
  for (size_t position = 0; position + 1 < tokens.size(); ++position) {
    Vector x(spec_.hidden_size);
    for (size_t i = 0; i < x.size(); ++i)
      x[i] = tensors_.at("embedding")[tokens[position] * x.size() + i] * spec_.embedding_scale;
    for (size_t index = 0; index < spec_.layers.size(); ++index) {
      const LayerSpec& layer = spec_.layers[index];
      const std::string prefix = "layers." + std::to_string(index) + ".";
      const auto add = [&](const char* name, const Vector& out) {
        const Vector added = layer.has_output_norms ? norm(prefix + name, out) : out;
        for (size_t i = 0; i < x.size(); ++i) x[i] += added[i];
      };
      add("attentionOut", attend(prefix, layer.attention, norm(prefix + "attention", x), histories[index]));
      add("mlpOut", mlp(prefix, layer.mlp, norm(prefix + "mlp", x)));
    }
    Vector weights = multiply("embedding", norm("final", x));
    for (double& weight : weights) weight = std::exp(weight / temperature);
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    double entropy = 0;
    for (const double weight : weights) entropy -= weight / total * std::log(weight / total);
    scores.push_back({std::log(weights[tokens[position + 1]] / total), entropy});
  }
  return scores;
}

ReferenceModel::Vector ReferenceModel::multiply(const std::string& name, const Vector& in) const {
  const Vector& matrix = tensors_.at(name);
  Vector out(matrix.size() / in.size());
  for (size_t row = 0; row < out.size(); ++row)
    out[row] = std::inner_product(in.begin(), in.end(), &matrix[row * in.size()], 0.0);
  return out;
}

ReferenceModel::Vector ReferenceModel::linear(const std::string& name, const Vector& in) const {
  Vector out = multiply(name + ".weight", in);
  if (!tensors_.contains(name + ".up")) return out;
  const Vector added = multiply(name + ".up", multiply(name + ".down", in));
  for (size_t i = 0; i < out.size(); ++i) out[i] += added[i];
  return out;
}

ReferenceModel::Vector ReferenceModel::norm(const std::string& name, Vector in) const {
  const Vector& weight = tensors_.at(name + "Norm.weight");
  const double mean_square =
      std::inner_product(in.begin(), in.end(), in.begin(), 0.0) / static_cast<double>(in.size());
  for (size_t i = 0; i < in.size(); ++i)
    in[i] *= (spec_.norm.weight_offset + weight[i]) / std::sqrt(mean_square + spec_.norm.epsilon);
  return in;
}

ReferenceModel::Vector ReferenceModel::attend(const std::string& prefix, const AttentionSpec& spec,
                                              const Vector& in, std::vector<Vector>& history) const {
  const int position = static_cast<int>(history.size());
  const int dims = spec.head_dim;
  const int half = dims / 2;
  Vector qkv = linear(prefix + "qkv", in);
  for (int head = 0; head < spec.head_count + spec.kv_head_count; ++head) {
    double* const own = qkv.data() + head * dims;
    Vector x(own, own + dims);
    if (spec.has_head_norms) x = norm(prefix + (head < spec.head_count ? "query" : "key"), x);
    for (int i = 0; i < half; ++i) {
      const double angle = static_cast<float>(position) * spec_.rope_tables[spec.rope_table][i];
      own[i] = x[i] * std::cos(angle) - x[half + i] * std::sin(angle);
      own[half + i] = x[half + i] * std::cos(angle) + x[i] * std::sin(angle);
    }
  }
  history.emplace_back(qkv.begin() + spec.query_size(), qkv.end());

  Vector out(spec.query_size());
  for (int head = 0; head < spec.head_count; ++head) {
    const double* const query = qkv.data() + head * dims;
    const int kv_start = head / (spec.head_count / spec.kv_head_count) * dims;
    double total = 0;
    for (int at = position; at >= 0 && (spec.window == 0 || position - at < spec.window); --at) {
      const double weight =
          std::exp(spec.scale * std::inner_product(query, query + dims, &history[at][kv_start], 0.0));
      total += weight;
      for (int i = 0; i < dims; ++i)
        out[head * dims + i] += weight * history[at][spec.kv_size() + kv_start + i];
    }
    for (int i = 0; i < dims; ++i) out[head * dims + i] /= total;
  }
  return linear(prefix + "attentionOut", out);
}

ReferenceModel::Vector ReferenceModel::mlp(const std::string& prefix, const MlpSpec& spec,
                                           const Vector& in) const {
  const Vector hidden = linear(prefix + "mlpIn", in);
  Vector out(spec.size);
  for (int i = 0; i < spec.size; ++i) {
    const double x = hidden[i];
    const double gelu = x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    out[i] =
        (spec.activation == ActivationKind::kSwiglu ? x / (1 + std::exp(-x)) : gelu) * hidden[spec.size + i];
  }
  return linear(prefix + "mlpOut", out);
}

}  // namespace coppice::test
