#include "binding/model.h"

#include "binding/async.h"
#include "binding/exports.h"
#include "binding/values.h"

namespace coppice::binding {
namespace {

using HeldConfig = std::shared_ptr<const ModelConfig>;

// From what JSON.parse gave. No field that is read lies as deep as the limit.
// Recursive: the depth is bounded.
JsonValue value_from(const Napi::Value& value, int depth = 0) {
  if (value.IsBoolean()) return as<Napi::Boolean>(value).Value();
  if (value.IsNumber()) return as<Napi::Number>(value).DoubleValue();
  if (value.IsString()) return as<Napi::String>(value).Utf8Value();
  if (!value.IsObject() || depth == kMaxConfigDepth) return {};
  const auto object = as<Napi::Object>(value);
  JsonValue result = value.IsArray() ? JsonValue::list({}) : JsonValue::object({});
  const Napi::Array keys = object.GetPropertyNames();
  for (uint32_t i = 0; i < keys.Length(); ++i) {
    JsonValue member = value_from(object.Get(keys.Get(i)), depth + 1);
    if (value.IsArray()) {
      result.items.push_back(std::move(member));
    } else {
      result.entries.push_back({as<Napi::String>(keys.Get(i)), std::move(member)});
    }
  }
  return result;
}

// From { path, values }.
ConfigFields fields_at(const Napi::Object& object, const char* key) {
  const Napi::Object file = object_at(object, key);
  return {value_from(file.Get("values")).entries, string_at(file, "path") + ": "};
}

// Recursive: the depth is bounded.
Napi::Value value_to_js(Napi::Env env, const JsonValue& value) {
  using Type = JsonValue::Type;
  if (value.is_null()) return env.Null();
  if (value.type == Type::kBool) return Napi::Boolean::New(env, value.number != 0);
  if (value.type == Type::kNumber) return Napi::Number::New(env, value.number);
  if (value.type == Type::kString) return Napi::String::New(env, value.text);
  const Napi::Object result = value.type == Type::kList ? Napi::Array::New(env) : Napi::Object::New(env);
  for (uint32_t i = 0; i < value.items.size(); ++i) result.Set(i, value_to_js(env, value.items[i]));
  for (const auto& [key, member] : value.entries) result.Set(key, value_to_js(env, member));
  return result;
}

template <class T>
JsonValue to_list(const std::vector<T>& items) {
  return JsonValue::list({items.begin(), items.end()});
}

std::vector<int64_t> shape_at(const Napi::Object& object, const char* key) {
  std::vector<int64_t> shape;
  for_each_at(object, key,
              [&](const Napi::Value& size) { shape.push_back(as<Napi::Number>(size).Int64Value()); });
  return shape;
}

StoredTensor tensor_from(const Napi::Object& given) {
  StoredTensor tensor{string_at(given, "name"),
                      string_at(given, "path"),
                      string_at(given, "dtype"),
                      has(given, "shape") ? std::optional(shape_at(given, "shape")) : std::nullopt,
                      static_cast<uint64_t>(number_at(given, "byteLength")),
                      {}};
  tensor.read = has(given, "data") ? memory_reader(std::as_bytes(span_at<uint8_t>(given, "data")))
                                   : file_reader(tensor.name, tensor.where,
                                                 static_cast<uint64_t>(number_at(given, "offset")));
  return tensor;
}

JsonValue describe_site(const LoraSite& site) {
  return JsonValue::object({{"name", site.name},
                            {"linear", site.linear},
                            {"layer", site.layer},
                            {"firstRow", site.first_row},
                            {"rows", site.rows},
                            {"cols", site.cols},
                            {"stackRows", site.stack_rows}});
}

Napi::Value read_config(const Napi::Object& arguments) {
  const Napi::Env env = arguments.Env();
  const HeadKind head = string_at(arguments, "head") == "labels" ? HeadKind::kLabels : HeadKind::kTokens;
  const auto config = std::make_shared<const ModelConfig>(
      read_model_config(fields_at(arguments, "config"), fields_at(arguments, "generation"), head));
  const std::optional<int> pad_token = config->pad_token;
  const JsonValue description = JsonValue::object({
      {"family", config->family},
      {"spec", JsonValue::object(describe_spec(config->spec))},
      {"layout",
       JsonValue::object({{"prefix", config->layout.prefix}, {"transposed", config->layout.is_transposed}})},
      {"eosTokens", to_list(config->eos_tokens)},
      {"overrides", to_list(config->overrides)},
      {"labels", to_list(config->labels)},
      {"padToken", pad_token ? JsonValue(*pad_token) : JsonValue()},
  });
  const auto result = as<Napi::Object>(value_to_js(env, description));
  const auto destroy = [](Napi::Env, HeldConfig* held) { delete held; };
  result.Set("native", Napi::External<HeldConfig>::New(env, new HeldConfig(config), destroy));
  return result;
}

Napi::Value find_used_tensors(const Napi::Object& arguments) {
  const auto match = [config = config_at(arguments, "config"), stored = tensors_from(arguments)] {
    std::vector<std::string> names;
    for (const auto& [parameter, parts] : match_weights(*config, stored).sources) {
      for (const TensorSource& part : parts) names.push_back(part.name);
    }
    return to_list(names);
  };
  const auto convert = [](const Napi::Object& given, const JsonValue& names) {
    return value_to_js(given.Env(), names);
  };
  return run_async(arguments, "coppice.match", match, convert);
}

Napi::Value check_tensor(const Napi::Object& arguments) {
  tensor_from(object_at(arguments, "tensor")).to_source(shape_at(arguments, "shape"));
  return arguments.Env().Undefined();
}

Napi::Value list_lora_sites(const Napi::Object& arguments) {
  JsonValue sites = JsonValue::list({});
  for (const LoraSite& site : lora_sites(*config_at(arguments, "config")))
    sites.items.push_back(describe_site(site));
  return value_to_js(arguments.Env(), sites);
}

Napi::Value match_peft_adapter(const Napi::Object& arguments) {
  const Napi::Env env = arguments.Env();
  const auto matches = [&](const std::string& pattern, const std::string& text) {
    const Napi::Value result = as<Napi::Function>(arguments.Get("matches"))(
        {Napi::String::New(env, pattern), Napi::String::New(env, text)});
    return result.IsBoolean() ? std::optional(as<Napi::Boolean>(result).Value()) : std::nullopt;
  };
  JsonValue modules = JsonValue::list({});
  for (const auto& [site, scale, down, up] :
       match_adapter(*config_at(arguments, "config"), fields_at(arguments, "adapter"),
                     tensors_from(arguments), matches)) {
    std::vector<JsonEntry>& entries = modules.items.emplace_back(describe_site(site)).entries;
    entries.insert(entries.end(),
                   {{"rank", down.rows}, {"scale", scale}, {"down", down.name}, {"up", up.name}});
  }
  return value_to_js(env, modules);
}

}  // namespace

std::shared_ptr<const ModelConfig> config_at(const Napi::Object& object, const char* key) {
  return *as<Napi::External<HeldConfig>>(object_at(object, key).Get("native")).Data();
}

api::Placement placement_from(const Napi::Object& arguments) {
  return {config_at(arguments, "config"),
          backend_maker_for(arguments),
          {choice_at<Precision>(arguments, "precision", {"exact", "bf16", "int8"}),
           choice_at<KvDType>(arguments, "kvDtype", {"f32", "f16", "bf16", "int8"})}};
}

StoredTensors tensors_from(const Napi::Object& arguments) {
  StoredTensors stored{string_at(arguments, "where"), {}};
  for_each_at(arguments, "tensors", [&](const Napi::Value& tensor) {
    stored.tensors.push_back(tensor_from(as<Napi::Object>(tensor)));
  });
  return stored;
}

std::vector<PeftModule> modules_from(const Napi::Object& arguments) {
  std::vector<PeftModule> modules;
  for_each_at(arguments, "modules", [&](const Napi::Value& value) {
    const auto given = as<Napi::Object>(value);
    const LoraSite site{string_at(given, "name"),  string_at(given, "linear"), int_at(given, "layer"),
                        int_at(given, "firstRow"), int_at(given, "rows"),      int_at(given, "cols"),
                        int_at(given, "stackRows")};
    const auto matrix = [&](const char* key, char kind, int rows, int cols) {
      const auto values = span_at<float>(given, key, static_cast<size_t>(rows) * cols);
      return TensorSource{peft_tensor_name(site.name, kind),   DType::kF32, rows, cols, false,
                          memory_reader(std::as_bytes(values))};
    };
    const int rank = int_at(given, "rank");
    modules.push_back({site, number_at(given, "scale"), matrix("down", 'A', rank, site.cols),
                       matrix("up", 'B', site.rows, rank)});
  });
  return modules;
}

void export_model(Napi::Object exports) {
  export_function(exports, "readConfig", read_config);
  export_function(exports, "findUsedTensors", find_used_tensors);
  export_function(exports, "checkTensor", check_tensor);
  export_function(exports, "loraSites", list_lora_sites);
  export_function(exports, "matchAdapter", match_peft_adapter);
}

}  // namespace coppice::binding
