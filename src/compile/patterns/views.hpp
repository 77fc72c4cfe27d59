// What the pipeline and the planner use of the rules for views. Include it after the module
// declaration.
#pragma once

namespace onednnl::passes {
/// The strides of an input from which a view that keeps every element has the given ones.
std::optional<core::Dims> strides_before(const core::Node& view, const core::Dims& input,
                                         const core::Dims& strides);

/// Joins runs of reshapes and transposes, and moves those after a layer behind its elementwise ops.
core::Program move_views(const core::Program& program);
}  // namespace onednnl::passes
