// A libFuzzer target for the ONNX importer. Whatever the bytes, loading them and calling the model
// give outputs or an error that names a cause.
#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

import onednnl.core;
import onednnl.onnx;
import onednnl.onnx.importer;
import onednnl.ops;

using namespace onednnl;

namespace {
/// So that no job is large enough to take long.
void* allocate_little(std::size_t bytes, std::size_t alignment) {
  return bytes > 1 << 18 ? nullptr
                         : std::aligned_alloc(alignment, (bytes / alignment + 1) * alignment);
}

/// Small numbers that differ, in open extents of `open`.
onnx::Tensors inputs_for(const importer::Model& model, Extent open) {
  onnx::Tensors inputs;
  for (const importer::Port& input : model.inputs) {
    core::Dims shape;
    for (const Extent extent : input.extents.value_or(core::Dims{dyn}))
      shape.push_back(core::rules::known(extent, open));
    const core::Value count = ops::arange(core::DType::s64, 0, shape.product(), 1);
    importer::Access::values(inputs)[input.name] =
        ops::cast(ops::reshape(ops::remainder(ops::add(count, open), 4), shape),
                  input.dtype.value_or(core::DType::f32));
  }
  return inputs;
}

void check_named(const Error& error) {
  if (error.code != Errc::unknown && error.code != Errc::runtime_error &&
      error.code != Errc::uninitialised)
    return;
  std::fputs(error.message.c_str(), stderr);
  std::abort();
}
}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const int file = memfd_create("model", 0);
  static const Engine engine =
      *Engine::create({.threads = 1,
                       .allocate = allocate_little,
                       .free = [](void* block, std::size_t, std::size_t) { std::free(block); }});
  if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) < 0) std::abort();
  const EngineScope scope{engine};
  const Result<onnx::Model> model = onnx::load("/proc/self/fd/" + std::to_string(file), {},
                                               {.max_trips = 200, .max_open_trips = 20});
  if (!model) return check_named(model.error()), 0;
  for (const Extent open : {1, 2}) {
    onnx::Tensors inputs;
    if (core::attempt({}, [&] { inputs = inputs_for(importer::Access::model(*model), open); }))
      break;
    if (const Result<onnx::Tensors> outputs = (*model)(inputs); !outputs)
      check_named(outputs.error());
  }
  return 0;
}
