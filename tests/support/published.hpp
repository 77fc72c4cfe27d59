// For tests of published models.
#pragma once
#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <filesystem>
#include <string>

namespace checks {
/// The folder of a Hugging Face model. If it has not been fetched, the test is skipped, or fails
/// under ONEDNNL_REQUIRE_MODELS.
inline std::filesystem::path published(const std::string& name) {
  const char *store = std::getenv("ONEDNNL_MODELS"),
             *required = std::getenv("ONEDNNL_REQUIRE_MODELS");
  if (store && std::filesystem::is_directory(std::filesystem::path{store} / name))
    return std::filesystem::path{store} / name;
  if (required && *required) FAIL(name << " is required, and is not in $ONEDNNL_MODELS");
  SKIP(name << " is not in $ONEDNNL_MODELS: ./dev test fetches it");
  return {};
}
}  // namespace checks
