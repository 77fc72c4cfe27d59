// A temporary folder.
#pragma once
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

namespace checks {
using Path = std::filesystem::path;
using Names = std::vector<std::string>;

/// A new folder that goes with the object.
class Folder {
 public:
  Folder() {
    std::string name = std::filesystem::temp_directory_path() / "onednnl-test-XXXXXX";
    REQUIRE(mkdtemp(name.data()) != nullptr);
    path_ = name;
  }
  ~Folder() {
    std::error_code ignored;
    remove_all(path_, ignored);
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;

  const Path& path() const { return path_; }
  Path operator/(std::string_view name) const { return path_ / name; }
  Path write(std::string_view name, std::string_view bytes) const {
    // A tensor may still refer to the old file.
    remove(path_ / name);
    std::ofstream{path_ / name, std::ios::binary} << bytes;
    return path_ / name;
  }
  Names names() const {
    Names found;
    for (const auto& entry : std::filesystem::directory_iterator{path_})
      found.push_back(entry.path().filename());
    std::sort(found.begin(), found.end());
    return found;
  }

 private:
  Path path_;
};
}  // namespace checks
