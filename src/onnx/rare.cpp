// Importers of the ops that few models use.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
std::span<const Importer> rare_importers() { return {}; }
}  // namespace onednnl::importer
