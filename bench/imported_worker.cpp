// Our contestant for ONNX files.
#include <algorithm>
#include <filesystem>
#include <map>
//
#include "contestant.hpp"

import onednnl.core;
import onednnl.io;
import onednnl.onnx;
import onednnl.onnx.importer;

namespace {
/// Any model, with its inputs by name. What it keeps of call 3 goes to OUTPUT.3.npz.
Contestant by_name(const Arguments& given) {
  using namespace onednnl;
  using importer::Access;
  const onnx::Model model = examples::must(onnx::load(given.model, options_of(given)));
  std::vector<onnx::Tensors> calls;
  for (const auto& [key, stored] : io::read_checkpoint(given.inputs).tensors) {
    const auto [index, name] = split_key(key);
    calls.resize(std::max(calls.size(), index + 1));
    // A copy, or its first use would read it from the file.
    Access::values(calls[index])[name] = core::owned_copy(io::decode(stored, stored.value.dtype()));
  }
  return [model, calls, output = given.output](std::size_t i, std::vector<float>* kept) {
    const onnx::Tensors outputs = examples::must(model(calls.at(i)));
    if (!kept) return;
    io::write_checkpoint(output + "." + std::to_string(i) + ".npz", Access::values(outputs), {});
    if (std::getenv("ONEDNNL_PROFILE"))
      std::cerr << examples::must(model.profile(calls[i])).table();
  };
}
}  // namespace

int main(int argc, char** argv) {
  using namespace examples;
  using Rows = Tensor<f32, 2>;
  using Images = Tensor<f32, 4>;
  using Ids = Tensor<s64, 2>;
  return serve(argc, argv, [](const Arguments& given) {
    if (given.kind == "imported-named") return by_name(given);
    const CompileOptions options = options_of(given);
    return given.kind == "imported-images"
               ? over<Images>(given, must(onnx::load<Rows(Images)>(given.model, options)))
               : over_tokens<Ids>(given, must(onnx::load<Rows(Ids, Ids)>(given.model, options)));
  });
}
