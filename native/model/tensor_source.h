#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/dtype.h"

namespace coppice {

// Fills `out` from byte `offset` of a tensor, or throws. Several threads may call it at once.
using ByteReader = std::function<void(size_t offset, std::span<std::byte> out)>;

// A [rows, cols] matrix that is read piece by piece, so that loading never holds a second copy of a model.
struct TensorSource {
  std::string name;  // for messages
  DType dtype;
  int rows;
  int cols;
  bool transposed;  // stored as [cols, rows]
  ByteReader read;  // empty in a partial update, where the tensor keeps its values
};

// By the decoder's names, which model/spec.h lists. The parts of one name are stacked in order.
using WeightSources = std::map<std::string, std::vector<TensorSource>>;

// The bytes must outlive it.
ByteReader memory_reader(std::span<const std::byte> bytes);
ByteReader file_reader(const std::string& tensor_name, const std::string& path, uint64_t start);

}  // namespace coppice
