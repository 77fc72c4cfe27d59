// The pass of the pattern rewriter that moves views. Include it after the module declaration.
#pragma once

namespace onednnl::passes {
/// Joins runs of reshapes and transposes, and moves those after a layer behind its elementwise ops.
core::Program move_views(const core::Program& program);
}  // namespace onednnl::passes
