// The back ends on oneDNN. Only this folder includes it.
export module onednnl.cpu.onednn;
import onednnl.core;

export namespace onednnl::onednn {
/// Lowers an op, with the chain of ops after it that is proven to fuse, to a compiled partition.
const core::Backend& graph_backend();
/// Runs recurrent layers, which oneDNN Graph lacks, on oneDNN's primitives.
const core::Backend& primitive_backend();
}  // namespace onednnl::onednn
