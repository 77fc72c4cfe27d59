// Our contestant for ONNX files.
#include "contestant.hpp"

import onednnl.onnx;

int main(int argc, char** argv) {
  using namespace models;
  using Rows = Tensor<f32, 2>;
  using Images = Tensor<f32, 4>;
  using Ids = Tensor<s64, 2>;
  return serve(argc, argv, [](const Arguments& given) {
    const CompileOptions options = options_of(given);
    return given.kind == "imported-images"
               ? over<Images>(given, must(onnx::load<Rows(Images)>(given.model, options)))
               : over_tokens<Ids>(given, must(onnx::load<Rows(Ids, Ids)>(given.model, options)));
  });
}
