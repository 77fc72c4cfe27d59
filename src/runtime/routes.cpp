// The one table of which back end runs which op.
module;
#include <memory>
#include <vector>
module onednnl.runtime.plan;
import onednnl.cpu.native;
import onednnl.cpu.onednn;

namespace onednnl::runtime {
namespace {
using core::Op;

std::vector<const core::Backend*> candidates(const core::Node& node, const core::Target& target) {
  const Op op = node.op;
  // Never destroyed: ops may run while statics are.
  static const core::Backend *const graph = with_finite_guard(onednn::graph_backend()).release(),
                                    *const primitive =
                                        with_finite_guard(onednn::primitive_backend()).release();
  const core::Backend* own = &native::backend();
  // oneDNN Graph has no recurrent ops.
  // Its primitives allocate on every run, so a runner gets a short sequence step by step.
  if (op == Op::recurrent && target.wants_realtime && node.shape[0] <= 1024) return {};
  if (op == Op::recurrent) return {primitive};
  // Its products expand weight-only int8 and int4 on every run.
  if (op == Op::coded_matmul) return {&native::packed_backend()};
  if (target.route == Route::graph) return {graph, own};
  switch (op) {
      // oneDNN has no Winograd on CPUs, and generates code for each shape of a direct convolution.
    case Op::conv:
    case Op::conv_transpose:
      return {&native::winograd_backend(), &native::direct_backend(), graph, own};
    // Winograd's would give each tap the rounding errors, and the NaN, of the other eight.
    case Op::conv_weight_gradient:
      return {&native::direct_backend(), graph, own};
    // A partition takes milliseconds to compile for each number of rows, and for one row it does
    // not reach the speed of memory. Integer products are ours because oneDNN's go through f32.
    case Op::matmul:
      return {&native::packed_backend(), &native::matmul_backend(), graph, own};
    // oneDNN lacks the others, or loses NaN in them (activations, pools, softmax, extremes), or
    // lands on `ref` kernels (broadcasts, strides, reductions), or costs more for each call and
    // each new shape than they do (norms). Group norms, interpolation and batch norms that are not
    // folded become simpler ops.
    default:
      return {own};
  }
}

/// Whether a kernel's running sums would drift. Such a node is decomposed into shorter ones.
bool sums_too_much(const core::Task& task) {
  const core::Node& node = task.first();
  if (!core::is_floating(node.dtype)) return false;
  switch (node.op) {
    case Op::matmul:
      return task[0].shape[-1] > 1 << 15;
    case Op::conv:
    case Op::conv_transpose:
      return task[1].shape.product() / node.shape[1] > 1 << 15;
    case Op::conv_weight_gradient:
      return task[1].shape.without(1).product() > 1 << 16;
    case Op::scatter_add:
      return node.dtype == core::DType::f32 &&
             task[1].shape[node.params.axis] > 4096 + 4 * node.shape[node.params.axis];
    default:
      return false;
  }
}
}  // namespace

std::vector<const core::Backend*> backends_for(const core::Task& task, const core::Target& target) {
  if (sums_too_much(task)) return {};
  std::vector<const core::Backend*> backends = candidates(task.first(), target);
  std::erase_if(backends,
                [&](const core::Backend* backend) { return !backend->supports(task, target); });
  return backends;
}

std::shared_ptr<const core::Kernel> prepare(const core::Task& task, const core::Target& target) {
  if (task.nodes.size() > 1) return native::backend().prepare(task, target);
  for (const core::Backend* backend : backends_for(task, target))
    if (auto kernel = backend->prepare(task, target)) return kernel;
  return nullptr;
}
}  // namespace onednnl::runtime
