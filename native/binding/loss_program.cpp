#include "binding/loss_program.h"

#include <cmath>
#include <cstdlib>

#include "binding/values.h"
#include "core/check.h"

namespace coppice::binding {
namespace {

using loss::NamedArray;

// Copies plain data. The limits end a cycle, and a signal that names another twice at every level.
class JsonReader {
 public:
  explicit JsonReader(const char* name) : name_(name) {}

  // Recursive: kMaxDepth bounds it.
  JsonValue read(const Napi::Value& value, int depth = 0) {
    if (++count_ > kMaxValues) refuse(name_, "at most " + show(kMaxValues) + " values", "more");
    const napi_valuetype type = value.Type();
    if (type == napi_number) return as<Napi::Number>(value).DoubleValue();
    if (type == napi_string) return as<Napi::String>(value).Utf8Value();
    if (type == napi_boolean) return as<Napi::Boolean>(value).Value();
    if (type == napi_null || type == napi_undefined) return {};
    if (type != napi_object || value.IsTypedArray())
      refuse(name_, "plain data, as in JSON", "another kind of value");
    if (depth > kMaxDepth) refuse(name_, "signals nested at most " + show(kMaxDepth) + " deep", "more");

    if (value.IsArray()) {
      const auto array = as<Napi::Array>(value);
      std::vector<JsonValue> items;
      while (items.size() < array.Length())
        items.push_back(read(array.Get(static_cast<uint32_t>(items.size())), depth + 1));
      return JsonValue::list(std::move(items));
    }
    const auto object = as<Napi::Object>(value);
    const Napi::Array keys = object.GetPropertyNames();
    std::vector<JsonEntry> entries;
    for (uint32_t i = 0, count = keys.Length(); i < count; ++i) {
      const Napi::Value key = keys.Get(i);
      const Napi::Value member = object.Get(key);
      if (!member.IsUndefined())
        entries.push_back({as<Napi::String>(key).Utf8Value(), read(member, depth + 1)});
    }
    return JsonValue::object(std::move(entries));
  }

 private:
  static constexpr int kMaxDepth = 200;
  static constexpr int kMaxValues = 1 << 22;

  const char* name_;
  int count_ = 0;
};

double number_or_nan(const JsonValue& value) {
  return value.type == JsonValue::Type::kNumber ? value.number : NAN;
}

std::optional<loss::Totals> totals_from(const Napi::Object& program) {
  if (!has(program, "totals")) return std::nullopt;
  const Napi::Object given = object_at(program, "totals");
  const JsonValue statistics = JsonReader("totals.statistics").read(given.Get("statistics"));
  loss::Totals totals{number_at(given, "tokens"),
                      number_at(given, "sequences"),
                      statistics.text == "local",
                      {},
                      "Take the totals from lossTotals(wholeBatch, objective), or set statistics: 'local' to "
                      "use each micro-batch's own"};
  for (const auto& [key, value] : statistics.entries) {
    loss::Statistic& statistic = totals.statistics[key];
    statistic.value = number_or_nan(value);
    if (value.type != JsonValue::Type::kObject) continue;
    std::map<int, double>& by_group = statistic.by_group.emplace();
    for (const auto& [label, each] : value.entries) {
      by_group[static_cast<int>(std::strtol(label.c_str(), nullptr, 10))] = number_or_nan(each);
    }
  }
  return totals;
}

NamedArray named_array(std::string name, const Napi::Value& value) {
  NamedArray array;
  array.name = std::move(name);
  napi_typedarray_type type{};
  void* data = nullptr;
  if (!value.IsTypedArray() || napi_get_typedarray_info(value.Env(), value, &type, &array.length, &data,
                                                        nullptr, nullptr) != napi_ok) {
    return array;
  }
  array.data = data;
  // Not a Uint16Array, which would be the bits of 16-bit floats.
  if (type == napi_float32_array) array.type = NamedArray::Type::kF32;
  if (type == napi_float64_array) array.type = NamedArray::Type::kF64;
  if (type == napi_int32_array) array.type = NamedArray::Type::kI32;
  if (type == napi_uint8_array) array.type = NamedArray::Type::kU8;
  return array;
}

}  // namespace

loss::CompiledObjective compile_program(const Napi::Object& program) {
  loss::CompiledObjective compiled = loss::compile(JsonReader("objective").read(program.Get("objective")));
  if (has(program, "variable"))
    compiled.variable = compiled.expressions.input(string_at(program, "variable"));
  return compiled;
}

loss::Batch batch_from(const Napi::Object& program) {
  std::optional<loss::Totals> totals = totals_from(program);
  const Napi::Object inputs = object_at(program, "inputs");
  const Napi::Array names = inputs.GetPropertyNames();
  std::vector<NamedArray> arrays;
  for (uint32_t i = 0, count = names.Length(); i < count; ++i) {
    const Napi::Value name = names.Get(i);
    const Napi::Value value = inputs.Get(name);
    if (!value.IsUndefined()) arrays.push_back(named_array(as<Napi::String>(name), value));
  }
  return {span_at<int32_t>(inputs, "offsets"), span_at<uint8_t>(inputs, "mask"), std::move(arrays),
          std::move(totals)};
}

LossProgram::LossProgram(const Napi::Object& program, bool from_logits)
    : compiled_(compile_program(program)),
      batch_(batch_from(program)),
      bound_(compiled_, batch_, from_logits),
      offsets_(span_at<int32_t>(object_at(program, "inputs"), "offsets")) {}

Napi::Object LossProgram::report(Napi::Env env, const loss::Loss& loss) const {
  Napi::Object metrics = Napi::Object::New(env);
  for (const auto& [name, value] : bound_.metrics(loss)) metrics.Set(name, value);
  Napi::Object result = Napi::Object::New(env);
  result.Set("loss", loss.value());
  result.Set("metrics", metrics);
  return result;
}

}  // namespace coppice::binding
