// Conversions between JavaScript and native values. lib/ validates what users pass and hands over plain
// objects; the checks here are the last guard of memory safety.
#pragma once

#include <napi.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "core/views.h"

namespace coppice::binding {

// An Error with a `code`, which lib/core/addon.ts turns into a CoppiceError.
Napi::Error to_js(Napi::Env env, const Error& error);

// Runs the body of a call from JavaScript.
template <class Body>
Napi::Value guarded(Napi::Env env, const Body& body) {
  try {
    return body();
  } catch (const Napi::Error&) {
    throw;
  } catch (const std::exception&) {
    throw to_js(env, current_error());
  }
}

// Exports `function(arguments)`, which takes one object.
void export_function(Napi::Object exports, const char* name, Napi::Value (*function)(const Napi::Object&));

bool has(const Napi::Object& object, const char* key);
Napi::Object object_at(const Napi::Object& object, const char* key);
int int_at(const Napi::Object& object, const char* key);
double number_at(const Napi::Object& object, const char* key);
bool bool_at(const Napi::Object& object, const char* key);
std::string string_at(const Napi::Object& object, const char* key);
DType dtype_at(const Napi::Object& object, const char* key);

// `names` are in the order of the enumeration.
template <class Enum>
Enum choice_at(const Napi::Object& object, const char* key, std::initializer_list<std::string_view> names) {
  const auto found = std::ranges::find(names, string_at(object, key));
  if (found == names.end()) throw Error("INVALID_ARGUMENT", std::string(key) + ": not a known choice");
  return static_cast<Enum>(found - names.begin());
}

template <class T>
T as(const Napi::Value& value) {
  return value.As<T>();
}

// Borrows a typed array, which may be a view of shared memory. Null and undefined give an empty span.
template <class T>
std::span<T> span_of(const Napi::Value& value, const char* name) {
  if (value.IsNull() || value.IsUndefined()) return {};
  if (!value.IsTypedArray() || as<Napi::TypedArray>(value).ElementSize() != sizeof(T)) {
    throw Error("INVALID_ARGUMENT", std::string(name) + ": wrong kind of array");
  }
  auto array = as<Napi::TypedArrayOf<T>>(value);
  return {array.Data(), array.ElementLength()};
}

template <class T>
std::span<T> span_at(const Napi::Object& object, const char* key) {
  return span_of<T>(object.Get(key), key);
}

template <class T>
std::span<T> span_at(const Napi::Object& object, const char* key, size_t length) {
  const std::span<T> span = span_at<T>(object, key);
  if (span.size() == length) return span;
  throw Error("INVALID_ARGUMENT", std::string(key) + ": expected " + std::to_string(length) +
                                      " elements, got " + std::to_string(span.size()));
}

// Empty if it was left out.
template <class T>
std::span<T> optional_span_at(const Napi::Object& object, const char* key, size_t length) {
  return has(object, key) ? span_at<T>(object, key, length) : std::span<T>();
}

template <class T>
std::vector<T> vector_at(const Napi::Object& object, const char* key) {
  const std::span<T> span = span_at<T>(object, key);
  return {span.begin(), span.end()};
}

// From { data, dtype, rows, cols }.
Matrix matrix_at(const Napi::Object& object, const char* key);

// Visits the elements of an array.
template <class Visit>
void for_each_at(const Napi::Object& object, const char* key, const Visit& visit) {
  const auto array = as<Napi::Array>(object.Get(key));
  for (uint32_t i = 0; i < array.Length(); ++i) visit(array.Get(i));
}

template <class T>
Napi::TypedArrayOf<T> to_js(Napi::Env env, const std::vector<T>& values) {
  auto array = Napi::TypedArrayOf<T>::New(env, values.size());
  std::ranges::copy(values, array.Data());
  return array;
}

}  // namespace coppice::binding
