// The reference's calls as calls of the untyped ops. Include this last: it imports.
#pragma once
#include <span>

#include "reference/op.hpp"

import onednnl.core;

namespace harness {
/// `tensors` has a value for each input, which is empty for a number or an absent one.
onednnl::core::Value call_library(const reference::Call& call,
                                  std::span<const onednnl::core::Value> tensors);
}  // namespace harness
