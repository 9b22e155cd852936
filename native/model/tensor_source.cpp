#include "model/tensor_source.h"

#include <algorithm>
#include <fstream>

#include "core/error.h"

namespace coppice {

ByteReader memory_reader(std::span<const std::byte> bytes) {
  return [bytes](size_t offset, std::span<std::byte> out) {
    if (offset + out.size() > bytes.size())
      throw Error("INVALID_MODEL", "a tensor is shorter than its shape");
    std::ranges::copy(bytes.subspan(offset, out.size()), out.begin());
  };
}

ByteReader file_reader(const std::string& tensor_name, const std::string& path, uint64_t start) {
  return [=](size_t offset, std::span<std::byte> out) {
    std::ifstream file(path, std::ios::binary);
    file.seekg(static_cast<std::streamoff>(start + offset));
    if (!file.read(reinterpret_cast<char*>(out.data()), static_cast<std::streamsize>(out.size()))) {
      throw Error("INVALID_MODEL", path + ": cannot read all of tensor " + tensor_name);
    }
  };
}

}  // namespace coppice
