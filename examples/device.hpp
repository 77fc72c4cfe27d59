// The options that choose where an example runs. Include this last: it imports.
#pragma once
#include <fstream>
#include <iostream>
#include <iterator>
#include <span>

#include "command_line.hpp"
//
#include "models/common.hpp"

namespace examples {
struct Device {
  std::string name = "cpu";
  std::string cache;

  Option option() {
    return {
        .name = "--device", .value = &name, .choices = {"cpu", "opencl", "cuda", "gpu", "sycl"}};
  }
  Option cache_option() {
    return {"--kernel-cache", &cache, "A file that keeps a GPU's kernels for the next start"};
  }

  /// Runs `body` with all its tensors on the device, and returns its status.
  int run(const std::function<int()>& body) const {
    using enum EngineKind;
    const std::map<std::string, EngineKind> kinds{
        {"cpu", cpu}, {"opencl", opencl}, {"cuda", cuda}, {"gpu", gpu}, {"sycl", sycl}};
    if (!cache.empty() && (name == "cpu" || name == "sycl"))
      throw std::runtime_error{"--kernel-cache is for --device opencl, cuda or gpu"};
    if (std::filesystem::is_directory(cache)) throw std::runtime_error{cache + " is a folder"};
    std::ifstream file{cache, std::ios::binary};
    const std::string blob{std::istreambuf_iterator<char>{file}, {}};
    auto opened =
        Engine::create({.kind = kinds.at(name), .cache_blob = std::as_bytes(std::span{blob})});
    if (!opened && opened.error().code == Errc::invalid_file)
      opened.error().message +=
          ". Name another file, or if " + cache + " is an old cache, delete it";
    const Engine engine = must(opened);
    const EngineScope scope{engine};
    const int status = body();
    if (!cache.empty()) keep_kernels(engine);
    return status;
  }

 private:
  void keep_kernels(const Engine& engine) const {
    std::cerr << '[' << engine.kernels_built() << " kernels built from source]\n";
    if (engine.kernels_built() == 0) return;
    const std::vector<std::byte> blob = must(engine.cache_blob());
    const std::string partial = cache + ".partial";
    std::ofstream file{partial, std::ios::binary};
    if (!file.write(reinterpret_cast<const char*>(blob.data()), std::ssize(blob)).flush())
      throw std::runtime_error{"cannot write " + partial};
    std::filesystem::rename(partial, cache);
  }
};
}  // namespace examples
