#include "binding/values.h"

namespace coppice::binding {

Napi::Error to_js(Napi::Env env, const Error& error) {
  Napi::Error converted = Napi::Error::New(env, error.what());
  converted.Set("code", error.code());
  return converted;
}

void export_function(Napi::Object exports, const char* name, Napi::Value (*function)(const Napi::Object&)) {
  const auto call = [function](const Napi::CallbackInfo& info) {
    return guarded(info.Env(), [&] { return function(as<Napi::Object>(info[0])); });
  };
  exports.Set(name, Napi::Function::New(exports.Env(), call, name));
}

bool has(const Napi::Object& object, const char* key) { return !object.Get(key).IsUndefined(); }

Napi::Object object_at(const Napi::Object& object, const char* key) {
  return as<Napi::Object>(object.Get(key));
}

int int_at(const Napi::Object& object, const char* key) {
  return as<Napi::Number>(object.Get(key)).Int32Value();
}

double number_at(const Napi::Object& object, const char* key) {
  return as<Napi::Number>(object.Get(key)).DoubleValue();
}

bool bool_at(const Napi::Object& object, const char* key) {
  return as<Napi::Boolean>(object.Get(key)).Value();
}

std::string string_at(const Napi::Object& object, const char* key) {
  return as<Napi::String>(object.Get(key)).Utf8Value();
}

DType dtype_at(const Napi::Object& object, const char* key) {
  const std::string name = string_at(object, key);
  if (name == "f32") return DType::kF32;
  return name == "bf16" ? DType::kBf16 : DType::kF16;
}

Matrix matrix_at(const Napi::Object& object, const char* key) {
  const auto matrix = as<Napi::Object>(object.Get(key));
  const DType dtype = dtype_at(matrix, "dtype");
  const int rows = int_at(matrix, "rows");
  const int cols = int_at(matrix, "cols");
  if (rows < 0 || cols < 1) throw Error("INVALID_ARGUMENT", std::string(key) + ": impossible shape");
  const size_t length = static_cast<size_t>(rows) * cols;
  if (dtype == DType::kF32) return {span_at<float>(matrix, "data", length).data(), dtype, rows, cols};
  return {span_at<uint16_t>(matrix, "data", length).data(), dtype, rows, cols};
}

}  // namespace coppice::binding
