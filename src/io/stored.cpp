// Between the elements of a file and those of a tensor.
module;
#include "base/standard.hpp"
module onednnl.io;
import onednnl.ops;

namespace onednnl::io {
namespace {
// A C++ bool that is neither 0 nor 1 is undefined behaviour.
Value with_proper_booleans(const Value& value) {
  const HostBytes held{value};
  const std::string_view bytes = held.view;
  if (std::all_of(bytes.begin(), bytes.end(), [](unsigned char byte) { return byte <= 1; }))
    return value;
  Value proper = Value::allocate(DType::boolean, value.shape(), value.strides(), value.device());
  core::to_device(proper, [&](std::byte* to) {
    std::transform(bytes.begin(), bytes.end(), reinterpret_cast<bool*>(to),
                   [](char byte) { return byte != 0; });
  });
  return proper;
}

/// A GPU's fastest products take f32, and a small weight costs less to hold than to widen again.
bool is_worth_keeping(const Value& halves) {
  return halves.device()->kind == EngineKind::cpu && halves.rank() >= 2 &&
         halves.size() > 1 << 14 && halves.layout().is_row_major() && halves.layout().offset == 0;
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
  if (floats && (convert || stored.value.encoding() || (stored.widens && dtype == DType::f32)))
    return {};
  return text("is {} in the file and {} in the model{}", stored.value.dtype(), dtype,
              floats ? "; the option {.convert = true} converts it" : "");
}

Value decode(const Stored& stored, DType dtype) {
  const Value& value = stored.value;
  if (const ops::Encoded* parts = ops::parts_of(value)) {
    seal({parts->codes, stored.region});
    return {dtype, value.layout(), ops::encoded_value(*parts, dtype).buffer()};
  }
  if (const auto format = ops::WeightFormat::keeping(value.dtype());
      format && dtype == DType::f32 && is_worth_keeping(value)) {
    seal(stored);
    return ops::encoded_value({*format, value.shape(), value}, dtype);
  }
  if (dtype == DType::boolean) return with_proper_booleans(value);
  if (value.dtype() != dtype) {
    const core::Recording eager{nullptr};
    return ops::cast(core::transient(value), dtype);
  }
  seal(stored);
  return value;
}

HostBytes::HostBytes(const Value& dense)
    : first(core::to_host<char>(dense)),
      view(first.get(), dense.size() * core::size_of(dense.dtype())) {}
}  // namespace onednnl::io
