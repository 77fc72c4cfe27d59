// Files for the tests to read, put together byte by byte. Include this last, as checks.hpp.
#pragma once
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

#include "support/folder.hpp"
//
#include "support/checks.hpp"

namespace files {
using checks::Folder;
using checks::Path;
using Numbers = std::vector<double>;
using checks::Names;

inline std::string read(const Path& path) {
  std::ifstream file{path, std::ios::binary};
  return {std::istreambuf_iterator<char>{file}, {}};
}

template <class T>
std::string bytes(std::initializer_list<T> elements) {
  return {reinterpret_cast<const char*>(elements.begin()), elements.size() * sizeof(T)};
}

inline std::string safetensors(const std::string& header, const std::string& data) {
  return bytes<std::uint64_t>({header.size()}) + header + data;
}

struct Entry {
  std::string key;
  std::string shape = "[1]";
  std::string data = bytes({1.0F});
  std::string dtype = "F32";
};

/// A tensor of one f32.
inline Entry one(std::string key, float value, std::string shape = "[1]") {
  return {std::move(key), std::move(shape), bytes({value})};
}

inline std::string safetensors(const std::vector<Entry>& entries) {
  std::string members, data;
  for (const Entry& entry : entries) {
    members += (members.empty() ? "\"" : ",\"") + entry.key + R"(":{"dtype":")" + entry.dtype +
               R"(","shape":)" + entry.shape + R"(,"data_offsets":[)" +
               std::to_string(data.size()) + "," + std::to_string(data.size() + entry.data.size()) +
               "]}";
    data += entry.data;
  }
  return safetensors("{" + members + "}", data);
}

/// Loads a model from a file with these contents.
template <class Model>
onednnl::Result<void> load_bytes(Model& model, std::string_view contents,
                                 const onednnl::LoadOptions& options = {}) {
  const Folder folder;
  return onednnl::load(model, folder.write("file", contents), options);
}

template <class Model>
Model loaded(std::string_view contents, const onednnl::LoadOptions& options = {}) {
  Model model;
  checks::ok(load_bytes(model, contents, options));
  return model;
}
}  // namespace files
