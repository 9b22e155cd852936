#include "capi/checkpoint.h"

#include <sys/stat.h>

#include <filesystem>
#include <regex>

namespace coppice::capi {
namespace {

constexpr size_t kMaxPatternBytes = 1024;  // std::regex recurses over a pattern

// Recursive: the depth is bounded.
JsonValue convert_value(const std::string& name, const coppice_value& given, int depth) {
  if (given.type == COPPICE_NULL) return {};
  if (given.type == COPPICE_BOOL) return given.number != 0;
  if (given.type == COPPICE_NUMBER) return given.number;
  if (given.type == COPPICE_STRING) return &required(name + ".string", given.string);
  if (given.type != COPPICE_LIST && given.type != COPPICE_OBJECT)
    refuse(name + ".type", "COPPICE_NULL to COPPICE_OBJECT", show(given.type));
  if (depth == kMaxConfigDepth) refuse(name, "values nested at most 32 deep", "more");

  JsonValue value = given.type == COPPICE_LIST ? JsonValue::list({}) : JsonValue::object({});
  const auto items = span_of(name + ".items", given.items, count_of(name + ".count", given.count));
  for (size_t i = 0; i < items.size(); ++i) {
    const std::string item = element(name, i);
    if (given.type == COPPICE_LIST) {
      value.items.push_back(convert_value(item, items[i], depth + 1));
    } else {
      value.entries.push_back(
          {&required(item + ".key", items[i].key), convert_value(item, items[i], depth + 1)});
    }
  }
  return value;
}

ConfigFields convert_fields(const std::string& name, const coppice_value* given) {
  if (required(name, given).type != COPPICE_OBJECT)
    refuse(name + ".type", "COPPICE_OBJECT", show(given->type));
  return {convert_value(name, *given, 0).entries, name + ": "};
}

}  // namespace

std::shared_ptr<const ModelConfig> read_config(const coppice_checkpoint& checkpoint) {
  const ConfigFields generation = checkpoint.generation_config
                                      ? convert_fields("generation_config", checkpoint.generation_config)
                                      : ConfigFields({}, "");
  return std::make_shared<const ModelConfig>(
      read_model_config(convert_fields("config", checkpoint.config), generation, HeadKind::kTokens));
}

CheckpointTensors::CheckpointTensors(const coppice_checkpoint& checkpoint) : stored_{"tensors", {}} {
  const auto tensors =
      span_of("tensors", checkpoint.tensors, count_of("tensor_count", checkpoint.tensor_count));
  for (size_t i = 0; i < tensors.size(); ++i)
    stored_.tensors.push_back(convert(element("tensors", i), tensors[i]));
}

StoredTensor CheckpointTensors::convert(const std::string& name, const coppice_tensor& given) {
  constexpr double kMaxBytes = 0x1p53;
  require_within(name + ".dimensions", given.dimensions, 0, COPPICE_MAX_DIMENSIONS);
  require_within(name + ".byte_length", static_cast<double>(given.byte_length), 0, kMaxBytes);
  StoredTensor tensor{
      &required(name + ".name", given.name),    name,
      &required(name + ".dtype", given.dtype),  std::vector(given.shape, given.shape + given.dimensions),
      static_cast<uint64_t>(given.byte_length), {}};
  if (given.data) {
    tensor.read = memory_reader({static_cast<const std::byte*>(given.data), tensor.byte_length});
    return tensor;
  }

  if (!given.path) refuse(name, "data or a path", "neither");
  require_within(name + ".offset", static_cast<double>(given.offset), 0, kMaxBytes);
  tensor.where = given.path;
  if (!stamps_.contains(tensor.where)) stamps_[tensor.where] = read_stamp(tensor.where);
  const int64_t size = stamps_[tensor.where].size;
  const int64_t end = given.offset + given.byte_length;
  if (end > size) {
    throw invalid_model(tensor.where, "truncated: tensor " + tensor.name + " ends at byte " +
                                          std::to_string(end) + ", the file at " + std::to_string(size));
  }
  tensor.read = file_reader(tensor.name, tensor.where, given.offset);
  return tensor;
}

CheckpointTensors::FileStamp CheckpointTensors::read_stamp(const std::string& path) {
  std::error_code failure;
  const auto modified = std::filesystem::last_write_time(path, failure);
  if (failure) throw invalid_model(path, failure.message());
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) throw invalid_model(path, "not a file");
  return {status.st_ino, status.st_size, static_cast<int64_t>(modified.time_since_epoch().count())};
}

void CheckpointTensors::require_unchanged() const {
  for (const auto& [path, stamp] : stamps_) {
    if (read_stamp(path) != stamp) throw invalid_model(path, "it changed while it was being read");
  }
}

WeightSources read_adapter(const ModelConfig& model, const coppice_checkpoint& checkpoint) {
  std::map<std::string, std::regex> compiled;
  const auto matches = [&](const std::string& pattern, const std::string& text) -> std::optional<bool> {
    if (pattern.size() > kMaxPatternBytes) return std::nullopt;
    try {
      return std::regex_match(text, compiled.try_emplace(pattern, pattern).first->second);
    } catch (const std::regex_error&) {
      return std::nullopt;
    }
  };
  const CheckpointTensors tensors(checkpoint);
  WeightSources stacked = stack_adapter(
      match_adapter(model, convert_fields("config", checkpoint.config), tensors.stored(), matches));
  tensors.require_unchanged();
  return stacked;
}

}  // namespace coppice::capi
