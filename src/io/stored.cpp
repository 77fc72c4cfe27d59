// Between the elements of a file and those of a tensor.
module;
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
module onednnl.io;
import onednnl.ops;

namespace onednnl::io {
namespace {
Value allocate_like(const Value& dense, DType dtype) {
  return Value::allocate(dtype, dense.shape(), dense.strides(), dense.device());
}

// An inexact result gets an odd last bit, so that rounding it again is as good as rounding once.
float rounded_to_odd(double wide) {
  const auto nearest = static_cast<float>(wide);
  if (nearest == wide || !std::isfinite(nearest)) return nearest;
  const std::uint32_t away = std::abs(nearest) > std::abs(wide) ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(nearest) - away) | 1U);
}

Value from_float64(const Value& bits, bool rounded_again) {
  Value narrow = allocate_like(bits, DType::f32);
  const std::byte* from = bits.raw_bytes();
  auto* to = reinterpret_cast<float*>(narrow.raw_bytes());
  for (Extent i = 0, count = bits.size(); i < count; ++i) {
    double wide = 0;
    std::memcpy(&wide, from + i * sizeof wide, sizeof wide);
    to[i] = rounded_again ? rounded_to_odd(wide) : static_cast<float>(wide);
  }
  return narrow;
}

// A C++ bool that is neither 0 nor 1 is undefined behaviour.
Value with_proper_booleans(const Value& value) {
  const std::string_view bytes = bytes_of(value);
  if (std::all_of(bytes.begin(), bytes.end(), [](unsigned char byte) { return byte <= 1; }))
    return value;
  Value proper = allocate_like(value, DType::boolean);
  std::transform(bytes.begin(), bytes.end(), reinterpret_cast<bool*>(proper.raw_bytes()),
                 [](char byte) { return byte != 0; });
  return proper;
}
}  // namespace

bool within_limit(const Dims& shape) {
  Extent room = core::max_elements;
  for (const Extent extent : shape) room /= std::max<Extent>(extent, 1);
  return room > 0;
}

Stored unsupported(std::string_view type) {
  return {Value{Error{Errc::invalid_data_type,
                      text("has the type {}, which no tensor can hold", quote(type))}}};
}

std::string obstacle(const Stored& stored, DType dtype, bool convert) {
  if (!stored.value.ok()) return stored.value.error().message;
  if (stored.opaque && dtype != DType::bf16)
    return text("has NumPy's ambiguous type V2, which loads only as bf16, not as {}", dtype);
  if (stored.value.dtype() == dtype) return {};
  const bool floats = core::is_floating(dtype) && core::is_floating(stored.value.dtype());
  if (floats && (convert || stored.stands_in)) return {};
  return text("is {} in the file and {} in the model{}", stored.value.dtype(), dtype,
              floats ? "; the option {.convert = true} converts it" : "");
}

Value decode(const Stored& stored, DType dtype) {
  const Value& value = stored.value;
  if (stored.stands_in) return {dtype, value.layout(), value.buffer()};
  if (dtype == DType::boolean) return with_proper_booleans(value);
  if (value.dtype() != dtype) {
    const core::Recording eager{nullptr};
    const Value read = core::transient(value);
    return ops::cast(read.dtype() == DType::f64 ? from_float64(read, dtype != DType::f32) : read,
                     dtype);
  }
  seal(stored);
  return value;
}

std::string_view bytes_of(const Value& dense) {
  return {reinterpret_cast<const char*>(dense.raw_bytes()),
          static_cast<std::size_t>(dense.size() * core::size_of(dense.dtype()))};
}
}  // namespace onednnl::io
