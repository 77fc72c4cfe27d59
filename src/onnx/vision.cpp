// Importers of the ops that sample images, and choose among boxes.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
std::span<const Importer> vision_importers() { return {}; }
}  // namespace onednnl::importer
