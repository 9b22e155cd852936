#include "binding/probe.h"

namespace coppice::binding {
namespace {

std::span<const std::byte> matrix_bytes(const Matrix& matrix) {
  return {static_cast<const std::byte*>(matrix.data), size_of(matrix.dtype) * matrix.rows * matrix.cols};
}

}  // namespace

Probe::Probe(const Napi::Object& arguments)
    : backend_(backend_maker_for(arguments)()),
      is_on_cpu_(string_at(arguments, "device") == "cpu"),
      copy_count_(std::max(1, int_at(arguments, "copies"))) {}

void Probe::run(const Napi::Object& arguments) {
  // All instruction sets share their layouts, so one set of copies serves every CPU that is compared.
  if (is_on_cpu_) backend_ = backend_for(arguments);
  begin();
  for (int calls = int_at(arguments, "calls"); calls > 0; --calls) {
    call(next_copy_);
    next_copy_ = (next_copy_ + 1) % copy_count_;
  }
  if (!is_on_cpu_ && !buffers_.empty()) download(buffers_.front().get(), 1);
}

void* Probe::allocate(size_t bytes) { return buffers_.emplace_back(backend_->allocate(bytes)).get(); }

Rows Probe::allocate_rows(int rows, int cols) {
  return {static_cast<float*>(allocate(sizeof(float) * rows * cols)), rows, cols, static_cast<size_t>(cols)};
}

Rows Probe::upload_rows(const Matrix& source) {
  if (source.dtype != DType::kF32 || source.rows < 1) throw Error("INVALID_ARGUMENT", "expected f32 rows");
  const Rows rows = allocate_rows(source.rows, source.cols);
  backend_->upload(matrix_bytes(source), rows.data);
  return rows;
}

std::vector<std::byte> Probe::download(const void* source, size_t bytes) {
  std::vector<std::byte> target(bytes);
  backend_->download(source, target);
  return target;
}

Probe::Copies Probe::replicate(std::span<const std::byte> bytes) {
  const auto stride = round_up<size_t>(bytes.size(), 256);
  const Copies copies{static_cast<std::byte*>(allocate(stride * copy_count_)), stride};
  for (int copy = 0; copy < copy_count_; ++copy) backend_->upload(bytes, copies[copy]);
  return copies;
}

Probe::Copies Probe::replicate(const Matrix& source) { return replicate(matrix_bytes(source)); }

Napi::Value to_js(Napi::Env env, std::unique_ptr<Probe> probe) {
  const auto held = std::make_shared<std::unique_ptr<Probe>>(std::move(probe));
  Napi::Object methods = Napi::Object::New(env);
  const auto add = [&](const char* name, const auto& method) {
    methods.Set(name, Napi::Function::New(env, [held, method](const Napi::CallbackInfo& info) {
                  return guarded(info.Env(), [&]() -> Napi::Value {
                    if (!*held) throw Error("CLOSED", "the probe is closed");
                    return method(*held, info);
                  });
                }));
  };
  add("run", [](std::unique_ptr<Probe>& open, const Napi::CallbackInfo& info) {
    open->run(as<Napi::Object>(info[0]));
    return info.Env().Undefined();
  });
  add("take",
      [](std::unique_ptr<Probe>& open, const Napi::CallbackInfo& info) { return open->take(info.Env()); });
  add("close", [](std::unique_ptr<Probe>& open, const Napi::CallbackInfo& info) {
    open.reset();
    return info.Env().Undefined();
  });
  return methods;
}

}  // namespace coppice::binding
