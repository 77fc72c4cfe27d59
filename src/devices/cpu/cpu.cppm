// The CPU's kernels: our own and oneDNN's.
export module onednnl.cpu;
import onednnl.core;

export namespace onednnl::cpu {
/// Offers what both have, and lets the estimates decide. On `Route::graph`, oneDNN gets every op
/// that it can run.
const core::Provider& provider();
}  // namespace onednnl::cpu
