// Importers of the ops that ONNX Runtime's optimiser fuses.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
std::span<const Importer> microsoft_fused_importers() { return {}; }
}  // namespace onednnl::importer
