// ONNX Runtime as a contestant. It loads the library that $ORT_LIBRARY names, which is newer than
// these headers. The kind "ort" has one result, whose buffer is bound once. "ort-named" gives all
// outputs, whose shapes may change, and keeps none.
#define ORT_API_MANUAL_INIT
#include <dlfcn.h>
#include <onnxruntime/core/session/onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "protocol.hpp"

namespace {
/// The inputs of one call.
struct Feed {
  std::vector<std::string> names;
  std::vector<Ort::Value> values;

  template <class T>
  T* add(const std::string& name, const std::string& dtype,
         const std::vector<std::int64_t>& shape) {
    static const std::map<std::string, ONNXTensorElementDataType> types{
        {"F32", ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT},
        {"F16", ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16},
        {"I64", ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64},
        {"I32", ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32},
        {"U8", ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8},
        {"BOOL", ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL}};
    names.push_back(name);
    values.push_back(Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions{}, shape.data(),
                                              shape.size(), types.at(dtype)));
    return values.back().GetTensorMutableData<T>();
  }
};

/// An input without a name is "x", and token ids then get a mask of ones.
std::vector<Feed> read_feeds(const std::string& path) {
  std::ifstream file{path};
  std::int64_t length = 0;
  file.read(reinterpret_cast<char*>(&length), 8);
  nlohmann::json header;
  file >> header;
  std::vector<Feed> feeds;
  for (const auto& [key, entry] : header.items()) {
    const std::vector<std::int64_t> shape = entry["shape"], offsets = entry["data_offsets"];
    const std::string dtype = entry["dtype"];
    const auto [index, name] = split_key(key);
    feeds.resize(std::max(feeds.size(), index + 1));
    const std::int64_t bytes = offsets[1] - offsets[0];
    file.seekg(8 + length + offsets[0])
        .read(feeds[index].add<char>(name.empty() ? "x" : name, dtype, shape), bytes);
    if (name.empty() && dtype == "I64")
      std::fill_n(feeds[index].add<std::int64_t>("mask", dtype, shape), bytes / 8, 1);
  }
  return feeds;
}

std::vector<const char*> pointers(const std::vector<std::string>& names) {
  std::vector<const char*> result;
  result.reserve(names.size());
  for (const std::string& name : names) result.push_back(name.c_str());
  return result;
}

struct Session {
  Ort::Env environment{ORT_LOGGING_LEVEL_ERROR};
  bool by_name;
  std::vector<Feed> feeds;
  Ort::Session session{nullptr};
  Ort::RunOptions options;
  Ort::Value result{nullptr};
  std::vector<std::string> output_names;
  std::vector<const char*> outputs;
  std::vector<std::vector<const char*>> inputs;

  explicit Session(const Arguments& given)
      : by_name(given.kind == "ort-named"), feeds(read_feeds(given.inputs)) {
    Ort::SessionOptions settings;
    settings.SetIntraOpNumThreads(given.threads);
    // With one shape it can fold the arithmetic on shapes.
    const auto shape = feeds.at(0).values.at(0).GetTensorTypeAndShapeInfo().GetShape();
    for (int axis = 0; !by_name && feeds.size() == 1 && axis < 2; ++axis)
      Ort::ThrowOnError(Ort::GetApi().AddFreeDimensionOverrideByName(
          settings, ("axis" + std::to_string(axis)).c_str(), shape[axis]));
    session = {environment, given.model.c_str(), settings};
    output_names = session.GetOutputNames();
    outputs = pointers(output_names);
    for (const Feed& feed : feeds) inputs.push_back(pointers(feed.names));
  }

  void run(std::size_t index, std::vector<float>* kept) {
    const std::vector<Ort::Value>& feed = feeds.at(index).values;
    const char* const* names = inputs[index].data();
    if (by_name) {
      session.Run(options, names, feed.data(), feed.size(), outputs.data(), outputs.size());
      return;
    }
    session.Run(options, names, feed.data(), feed.size(), outputs.data(), &result, 1);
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
