// Importers of the ops that ONNX Runtime's quantisers write.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
std::span<const Importer> microsoft_quantized_importers() { return {}; }
}  // namespace onednnl::importer
