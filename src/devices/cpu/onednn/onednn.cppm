// The kernels of oneDNN. Only this folder includes it.
export module onednnl.cpu.onednn;
import onednnl.core;
import onednnl.ops;

export namespace onednnl::onednn {
/// Offers a partition or a primitive for an op and the chain after it, where that is proven right.
const core::Provider& provider();
}  // namespace onednnl::onednn
