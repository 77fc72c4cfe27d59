// The IDX files in which MNIST and its kin are published.
#pragma once
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace training {
struct Bytes {
  std::vector<std::int64_t> shape;
  std::vector<std::uint8_t> values;
};

/// Reads the array of bytes in `name` or `name`.gz, which must have this rank. Throws
/// std::runtime_error with the file's name and the cause.
Bytes read_idx(const std::filesystem::path& folder, const std::string& name, int rank);
}  // namespace training
