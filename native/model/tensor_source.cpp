#include "model/tensor_source.h"

#include <fstream>

#include "core/error.h"

namespace coppice {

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
