#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "model/slab.h"
#include "model/tensor_source.h"

namespace coppice {

// The tensors on a device that can be read back. A vector is plain floats.
using TensorsByName = std::map<std::string, PackedWeight>;

// Checks the shapes of tensors and packs them into one range of device memory, in the order of the calls.
// Without that memory it only checks and adds up sizes, and its results have null data.
class WeightLoader {
 public:
  struct Options {
    std::optional<DType> matrix_dtype;  // to round to; default: the sources' own
    const TensorsByName* current;       // for the sources that keep their values; may be null
    bool requires_finite;               // of what is read, once it is rounded
  };

  WeightLoader(Backend& backend, const WeightSources& sources, const Options& options, void* memory)
      : backend_(backend), sources_(sources), options_(options), memory_(static_cast<std::byte*>(memory)) {}

  bool has(const std::string& name) const { return sources_.contains(name); }
  // As float32, with `offset` added to each value that is read.
  const float* vector(const std::string& name, int size, float offset);
  PackedWeight matrix(const std::string& name, int rows, int cols, Precision precision);

  size_t used_bytes() const { return used_bytes_; }
  TensorsByName take_tensors() { return std::move(by_name_); }

 private:
  const std::vector<TensorSource>& find(const std::string& name) const;
  const PackedWeight& current(const std::string& name) const;
  void check_values(const TensorSource& part, const Matrix& values) const;
  void load_rows(const std::string& name, const TensorSource& part, DType rounded_to, int first_row,
                 const PackedWeight& weight);
  Slab take_slab();
  void put_back(Slab slab);
  void* reserve(size_t bytes);

  Backend& backend_;
  const WeightSources& sources_;
  Options options_;
  std::byte* memory_;
  size_t used_bytes_ = 0;
  TensorsByName by_name_;
  std::mutex slabs_mutex_;
  std::vector<Slab> idle_slabs_;
};

}  // namespace coppice
