// The passes from a recording to its plan, in their order.
module;
#include <memory>
#include <optional>
#include <span>

#include "base/process.hpp"
module onednnl.passes;
#include "compile/patterns/views.hpp"

namespace onednnl::passes {
namespace {
/// `is_ending` says that `exit` has begun, and so that only the native kernels are left. They
/// neither run every layer in static int8 nor fold a batch norm into every kind of convolution.
Program run_passes(Program program, const PlanOptions& options, bool is_ending, PrecisionUse& use) {
  const core::Target& target = options.target;
  const Precision precision = options.precision.precision;
  const bool fuses = !options.check_finite;
  const bool lowers = !is_ending || precision != Precision::static_int8;

  program = simplify(program, true);
  if (fuses) program = fuse_patterns(program, target);
  if (fuses && !is_ending) program = fold_batch_norms(program);
  const Program unlowered = program;
  program =
      lower_precision(program, lowers ? options.precision : ops::PrecisionOptions{}, target, use);
  // Products that share an input each added a cast of it. Merge those casts.
  if (program.graph != unlowered.graph) program = simplify(program, true);
  if (fuses && program.graph != unlowered.graph) program = join_static_layers(program);
  if (fuses) program = merge_products(program, target);
  if (fuses) program = nest_concats(program);
  program = expand(program, target);
  return fuses ? move_views(program) : program;
}
}  // namespace

Plan compile_plan(const Program& program, std::span<const core::Dims> argument_strides,
                  std::span<const int> state, const PlanOptions& options) {
  // If this changes meanwhile, the passes have disagreed on which kernels there are.
  const bool is_ending = core::is_ending();
  try {
    PrecisionUse use;
    Plan plan =
        make_plan({run_passes(program, options, is_ending, use), options, argument_strides, state});
    plan.precision_use = use;
    if (is_ending == core::is_ending()) return plan;
  } catch (const Error&) {
    if (is_ending == core::is_ending()) throw;
  }
  throw core::StaleKernel{};
}

Program prepare_partitions(const Program& program, const core::Target& target) {
  const Program folded = fold_batch_norms(fuse_patterns(simplify(program, true), target));
  // Each input of a node is to be a port, and oneDNN's layers have none for a scale.
  const auto unscaled = [&](core::NodeId id, std::span<const Value> inputs) -> Outputs {
    const core::Node& node = (*folded.graph)[id];
    if (!node.op->layer || !node.op->multiplies || !node.has(ops::Layer::scale))
      return same(node, inputs);
    return ops::without_scale(node, {node.given, inputs});
  };
  return expand(rewrite(folded, unscaled), target);
}
}  // namespace onednnl::passes
