// Importers of Fourier transforms and mel filters.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
std::span<const Importer> signal_importers() { return {}; }
}  // namespace onednnl::importer
