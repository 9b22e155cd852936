#include "capi/engine.h"

#include <algorithm>
#include <utility>

#include "capi/checkpoint.h"
#include "capi/context.h"

namespace coppice::capi {
namespace {

Precision checked_precision(int32_t precision) {
  if (precision == COPPICE_BF16) return Precision::kBf16;
  if (precision == COPPICE_INT8) return Precision::kInt8;
  if (precision != COPPICE_EXACT)
    refuse("precision", "COPPICE_EXACT, COPPICE_BF16 or COPPICE_INT8", show(precision));
  return Precision::kExact;
}

KvDType checked_kv_dtype(int32_t kv_dtype, Precision precision) {
  if (kv_dtype == COPPICE_KV_F32) return KvDType::kF32;
  if (kv_dtype == COPPICE_KV_F16) return KvDType::kF16;
  if (kv_dtype == COPPICE_KV_BF16) return KvDType::kBf16;
  if (kv_dtype == COPPICE_KV_INT8) return KvDType::kInt8;
  if (kv_dtype != COPPICE_KV_DEFAULT) refuse("kv_dtype", "one of COPPICE_KV_*", show(kv_dtype));
  return precision == Precision::kExact ? KvDType::kF32 : KvDType::kF16;
}

api::Placement checked_placement(const coppice_checkpoint& checkpoint,
                                 const coppice_engine_options& options) {
  const Precision precision = checked_precision(options.precision);
  const KvDType kv_dtype = checked_kv_dtype(options.kv_dtype, precision);
  if (options.device == COPPICE_CUDA) {
    if (precision != Precision::kExact)
      refuse("precision", "COPPICE_EXACT on a GPU", show(options.precision));
    if (kv_dtype != KvDType::kF32) refuse("kv_dtype", "COPPICE_KV_F32 on a GPU", show(options.kv_dtype));
  }
  return {read_config(checkpoint), backend_maker(options.device, options.threads, {}), {precision, kv_dtype}};
}

EngineOptions checked_engine_options(const coppice_engine_options& given, int vocab_size) {
  EngineOptions options;
  require_within("cache_bytes", static_cast<double>(given.cache_bytes), 0);
  if (given.cache_bytes > 0) options.cache_bytes = given.cache_bytes;
  require_within("max_sequences", given.max_sequences, 0, 1 << 16);
  require_within("max_step_tokens", given.max_step_tokens, 0, 1 << 17);
  options.limits = {.step_rows = given.max_step_tokens, .running_sequences = given.max_sequences};
  if (given.no_speculation) options.speculation = Speculation::kOff;
  if (given.token_count == 0) return options;

  if (given.token_count != vocab_size)
    refuse("token_count", "0 or " + show(vocab_size), std::to_string(given.token_count));
  const auto offsets = span_of("token_offsets", given.token_offsets, given.token_count + 1);
  if (offsets.front() != 0 || !std::ranges::is_sorted(offsets))
    refuse("token_offsets", "offsets that rise from 0", "others");
  const auto bytes = span_of("token_bytes", given.token_bytes, offsets.back());
  options.texts = {{bytes.begin(), bytes.end()}, {offsets.begin(), offsets.end()}};
  return options;
}

int update_weights(api::Client& client, const coppice_checkpoint& weights,
                   const coppice_update_options& options) {
  static_assert(COPPICE_CONTINUE == static_cast<int>(InFlight::kKeep) &&
                COPPICE_WAIT == static_cast<int>(InFlight::kWait) &&
                COPPICE_ABORT == static_cast<int>(InFlight::kAbort));
  require_within("in_flight", options.in_flight, COPPICE_CONTINUE, COPPICE_ABORT);
  if (options.round_to < 0 || options.round_to > COPPICE_F16)
    refuse("round_to", "0, COPPICE_BF16 or COPPICE_F16", show(options.round_to));
  const CheckpointTensors tensors(weights);
  api::WeightUpdate update{tensors.stored(), weights.config ? read_config(weights) : nullptr,
                           options.partial != 0, std::nullopt};
  if (options.round_to != 0) update.matrix_dtype = static_cast<DType>(options.round_to);
  return client.update(update, static_cast<InFlight>(options.in_flight),
                       [&] { tensors.require_unchanged(); });
}

}  // namespace
}  // namespace coppice::capi

coppice_status coppice_engine_load(const coppice_checkpoint* checkpoint,
                                   const coppice_engine_options* options, coppice_engine** engine) {
  using namespace coppice;
  using namespace coppice::capi;
  return guarded([&] {
    required("engine", engine) = nullptr;
    const coppice_engine_options given = options ? required("options", options) : coppice_engine_options{};
    const api::Placement placement = checked_placement(required("checkpoint", checkpoint), given);
    const CheckpointTensors tensors(*checkpoint);
    auto client = std::make_shared<api::Client>(
        placement, tensors.stored(), checked_engine_options(given, placement.config->spec.vocab_size));
    tensors.require_unchanged();
    *engine = new coppice_engine{std::move(client)};
  });
}

void coppice_engine_close(coppice_engine* engine) {
  if (engine) coppice::capi::guarded([&] { engine->client->close(); });
}

void coppice_engine_destroy(coppice_engine* engine) {
  coppice_engine_close(engine);
  delete engine;
}

coppice_status coppice_engine_model(const coppice_engine* engine, coppice_model* model) {
  using namespace coppice::capi;
  return guarded([&] {
    const coppice::ModelConfig& config = required("engine", engine).client->config();
    required("model", model) = {config.family.c_str(),
                                config.spec.vocab_size,
                                config.spec.context_length,
                                {config.eos_tokens.data(), std::ssize(config.eos_tokens)}};
  });
}

coppice_status coppice_engine_update(coppice_engine* engine, const coppice_checkpoint* weights,
                                     const coppice_update_options* options, int32_t* version) {
  using namespace coppice::capi;
  return guarded([&] {
    const auto result = optional_span_of("version", version, 1);
    std::ranges::fill(result,
                      update_weights(*required("engine", engine).client, required("weights", weights),
                                     options ? required("options", options) : coppice_update_options{}));
  });
}

coppice_status coppice_adapter_load(coppice_engine* engine, const coppice_checkpoint* checkpoint,
                                    coppice_adapter** adapter, int32_t* version) {
  using namespace coppice::capi;
  return guarded([&] {
    required("adapter", adapter) = nullptr;
    const auto result = optional_span_of("version", version, 1);
    const auto& client = required("engine", engine).client;
    const coppice::WeightSources stacked = read_adapter(client->config(), required("checkpoint", checkpoint));
    *adapter = new coppice_adapter{client, client->load_adapter(stacked)};
    std::ranges::fill(result, (*adapter)->loaded.version);
  });
}

void coppice_adapter_destroy(coppice_adapter* adapter) { delete adapter; }
