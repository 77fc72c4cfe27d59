// The bounds of a function that is compiled at a lower precision, as docs/precision.md has them.
#pragma once
#include <optional>

#include "reference/op.hpp"

namespace reference {
enum class Precision { f32, bf16, int8, int4, static_int8 };
const char* name_of(Precision precision);

/// The f32 result, with a bound that allows for what the precision rounds. `after_conv` says that a
/// convolution came before, whose bf16 the op may share. Static int8 is taken to be calibrated on
/// this very call. Nothing if the precision promises nothing for such inputs.
std::optional<Array> evaluate(Call call, Precision precision, bool after_conv = false);

/// Weights [outputs, inputs] that the codes of int8 or int4 hold exactly.
Array codable_weights(Draw& draw, const Shape& shape, Precision precision);
}  // namespace reference
