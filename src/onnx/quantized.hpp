// What the importers of quantised ops share. Include it after the module declaration.
#pragma once

namespace onednnl::importer {
/// A scale or a zero point that broadcasts to `x`: one number, or one for each index or block of an
/// axis. An absent one is 0.
Value spread(In n, int operand, const Value& x, Extent given_axis, DType dtype = DType::f32);
/// `codes`, with the zero point that an operand has for them.
ops::Codes with_zero_point(In n, const Value& codes, int zero_point, Extent axis);
/// Rounds and saturates, with the zero point that an operand holds. Without one the codes are of
/// `usual`.
Value as_codes(In n, const Value& levels, int zero_point, DType usual = DType::u8);
Value quantize_linear(In n);
Value dequantize_linear(In n);

// microsoft/blocks.cpp
Value product_of_blocks(In n);
Value product_of_listed_numbers(In n);
Value gather_from_blocks(In n);
}  // namespace onednnl::importer
