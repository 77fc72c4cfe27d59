// ONNX Runtime as a contestant. It loads the library that $ORT_LIBRARY names, which is newer than
// these headers. Results go to buffers that are bound once, where the shape does not change.
#define ORT_API_MANUAL_INIT
#include <dlfcn.h>
#include <onnxruntime/core/session/onnxruntime_cxx_api.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "protocol.hpp"

namespace {
/// For each input: the tensor, and for token ids a mask of ones.
std::vector<std::vector<Ort::Value>> read_feeds(const std::string& path) {
  std::ifstream file{path};
  std::int64_t length = 0;
  file.read(reinterpret_cast<char*>(&length), 8);
  nlohmann::json header;
  file >> header;
  std::vector<std::vector<Ort::Value>> feeds(header.size());
  for (const auto& [key, entry] : header.items()) {
    const std::vector<std::int64_t> shape = entry["shape"], offsets = entry["data_offsets"];
    const bool ids = entry["dtype"] == "I64";
    const auto add = [&]() -> Ort::Value& {
      return feeds.at(std::stoul(key))
          .emplace_back(Ort::Value::CreateTensor(
              Ort::AllocatorWithDefaultOptions{}, shape.data(), shape.size(),
              ids ? ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64 : ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT));
    };
    const std::int64_t bytes = offsets[1] - offsets[0];
    file.seekg(8 + length + offsets[0]).read(add().GetTensorMutableData<char>(), bytes);
    if (ids) std::fill_n(add().GetTensorMutableData<std::int64_t>(), bytes / 8, 1);
  }
  return feeds;
}

struct Session {
  Ort::Env environment;
  std::vector<std::vector<Ort::Value>> feeds;
  Ort::Session session{nullptr};
  Ort::RunOptions options;
  Ort::Value result{nullptr};
  std::string output;

  explicit Session(const Arguments& given) : feeds(read_feeds(given.inputs)) {
    Ort::SessionOptions settings;
    settings.SetIntraOpNumThreads(given.threads);
    // With one shape it can fold the arithmetic on shapes.
    const auto shape = feeds[0][0].GetTensorTypeAndShapeInfo().GetShape();
    for (int axis = 0; feeds.size() == 1 && axis < 2; ++axis)
      Ort::ThrowOnError(Ort::GetApi().AddFreeDimensionOverrideByName(
          settings, ("axis" + std::to_string(axis)).c_str(), shape[axis]));
    session = {environment, given.model.c_str(), settings};
    output = session.GetOutputNames().at(0);
  }

  void run(std::size_t index, std::vector<float>* kept) {
    const std::array names{"x", "mask"};
    const char* wanted = output.c_str();
    const std::vector<Ort::Value>& feed = feeds.at(index);
    session.Run(options, names.data(), feed.data(), feed.size(), &wanted, &result, 1);
    if (!kept) return;
    const auto* data = result.GetTensorData<float>();
    kept->insert(kept->end(), data, data + result.GetTensorTypeAndShapeInfo().GetElementCount());
  }
};
}  // namespace

int main(int argc, char** argv) {
  void* library = dlopen(std::getenv("ORT_LIBRARY"), RTLD_NOW);
  return serve(argc, argv, [&](const Arguments& given) -> Contestant {
    void* entry = dlsym(library, "OrtGetApiBase");
    if (!entry) throw std::runtime_error{"$ORT_LIBRARY is not ONNX Runtime"};
    Ort::InitApi(reinterpret_cast<decltype(&OrtGetApiBase)>(entry)()->GetApi(ORT_API_VERSION));
    return std::bind_front(&Session::run, std::make_shared<Session>(given));
  });
}
