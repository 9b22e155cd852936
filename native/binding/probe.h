// A probe holds one operation's inputs on a device, so that `coppice bench` can repeat the operation alone.
#pragma once

#include "binding/exports.h"
#include "binding/values.h"

namespace coppice::binding {

class Probe {
 public:
  // From { device, copies }. Calls cycle through that many copies of their largest input.
  explicit Probe(const Napi::Object& arguments);
  virtual ~Probe() = default;

  // From { calls, instructionSet, threads }. Waits for the device.
  void run(const Napi::Object& arguments);
  // The last call's results. They are then overwritten, so that they cannot pass for those of the next call.
  virtual Napi::Object take(Napi::Env env) = 0;

 protected:
  virtual void begin() {}
  virtual void call(int copy) = 0;

  struct Copies {
    std::byte* first = nullptr;
    size_t stride = 0;
    void* operator[](int copy) const { return first + copy * stride; }
  };

  Backend& backend() { return *backend_; }
  int copy_count() const { return copy_count_; }
  void* allocate(size_t bytes);
  Rows allocate_rows(int rows, int cols);
  Rows upload_rows(const Matrix& source);
  std::vector<std::byte> download(const void* source, size_t bytes);
  Copies replicate(std::span<const std::byte> bytes);
  Copies replicate(const Matrix& source);

  template <class T>
  Napi::TypedArrayOf<T> take_array(Napi::Env env, void* source, size_t count) {
    auto array = Napi::TypedArrayOf<T>::New(env, count);
    const auto bytes = std::as_writable_bytes(std::span(array.Data(), count));
    backend_->download(source, bytes);
    backend_->upload(std::vector(bytes.size(), std::byte{0xff}), source);  // NaN in every dtype
    return array;
  }

 private:
  std::unique_ptr<Backend> backend_;
  std::vector<Buffer> buffers_;
  bool is_on_cpu_;
  int copy_count_;
  int next_copy_ = 0;
};

// { run, take, close }
Napi::Value to_js(Napi::Env env, std::unique_ptr<Probe> probe);

}  // namespace coppice::binding
