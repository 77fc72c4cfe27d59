// Importers of ONNX Runtime's attention ops.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
std::span<const Importer> microsoft_attention_importers() { return {}; }
}  // namespace onednnl::importer
