// Reading a node's attributes and operands, and making small tensors.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;
import onednnl.runtime;

namespace onednnl::importer {
namespace {
template <class T>
std::vector<T> elements_of(const Value& value) {
  const Value data = runtime::readable(value);
  const core::Recording eager{nullptr};
  std::vector<T> elements(data.size());
  runtime::copy_out(ops::cast(data, core::dtype_of<T>), elements.data(), data.size());
  return elements;
}

Value single(const Value& value) {
  check(value.size() == 1, Errc::invalid_shape, "{} should be one number", value);
  return value;
}

template <class T>
Value copied(std::span<const T> numbers, const Dims& shape) {
  return core::owned_copy(
      ops::borrow(core::dtype_of<T>, numbers.data(), std::ssize(numbers), shape, shape));
}
}  // namespace

const Value* Use::optional(int operand) const {
  const bool given = operand >= 0 && operand < std::ssize(operands_) && operands_[operand].ok();
  return given ? &operands_[operand] : nullptr;
}

const Value& Use::operator[](int operand) const {
  check(optional(operand) != nullptr, Errc::invalid_file, "its input {} is missing", operand);
  return operands_[operand];
}

const Value& Use::ranked(int operand, int lowest, int highest) const {
  const Value& x = (*this)[operand];
  check(
      x.rank() >= lowest && x.rank() <= highest, Errc::invalid_shape,
      lowest == highest ? "its input {} must have rank {}" : "its input {} must have rank {} to {}",
      x, lowest, highest);
  return x;
}

const Attribute* Use::attribute(std::string_view name) const {
  const auto found = node_.attributes.find(name);
  return found == node_.attributes.end() ? nullptr : &found->second;
}

Extent Use::integer(std::string_view name, Extent otherwise) const {
  const Attribute* given = attribute(name);
  return given && !given->integers.empty() ? given->integers[0] : otherwise;
}

bool Use::flag(std::string_view name, bool otherwise) const {
  return integer(name, otherwise ? 1 : 0) != 0;
}

double Use::real(std::string_view name, double otherwise) const {
  const Attribute* given = attribute(name);
  return given && !given->reals.empty() ? given->reals[0] : otherwise;
}

std::string_view Use::choice(std::string_view name,
                             std::initializer_list<std::string_view> choices) const {
  const Attribute* given = attribute(name);
  if (!given || given->texts.empty()) return *choices.begin();
  check(std::find(choices.begin(), choices.end(), given->texts[0]) != choices.end(),
        Errc::unimplemented, "the {} \"{}\" is not supported", name, printable(given->texts[0]));
  return given->texts[0];
}

int Use::axis(Extent otherwise) const {
  return checked_axis(integer("axis", otherwise), (*this)[0].rank());
}

Extents Use::integers(std::string_view name, int operand) const {
  if (const Attribute* given = attribute(name)) return given->integers;
  return optional(operand) ? integers_in(operands_[operand]) : Extents{};
}

Extents Use::sizes(std::string_view name, int count, Extent least) const {
  Extents given = integers(name);
  if (given.empty()) given.assign(count, least);
  check(std::ssize(given) == count, Errc::invalid_arguments, "{} has {} numbers, and needs {}",
        name, given.size(), count);
  for (const Extent size : given)
    check(size >= least && size <= 1 << 24, Errc::invalid_arguments,
          "{} must be from {} to 2^24, and has {}", name, least, size);
  return given;
}

std::optional<DType> dtype_for(Extent code) {
  switch (code) {  // clang-format off
    case 1: return DType::f32;
    case 2: return DType::u8;
    case 3: return DType::s8;
    case 6: return DType::s32;
    case 7: return DType::s64;
    case 9: return DType::boolean;
    case 10: return DType::f16;
    case 11: return DType::f64;
    case 16: return DType::bf16;
    default: return std::nullopt;
  }  // clang-format on
}

DType checked_dtype(Extent code) {
  const std::optional<DType> dtype = dtype_for(code);
  check(dtype.has_value(), Errc::unimplemented, "the element type {} is not supported", code);
  return *dtype;
}

Dims dims_of(std::span<const Extent> numbers) {
  check(numbers.size() <= max_rank, Errc::invalid_shape, "{} axes are more than the {} allowed",
        numbers.size(), max_rank);
  Dims dims;
  for (const Extent number : numbers) dims.push_back(number);
  return dims;
}

Extents integers_in(const Value& value) { return elements_of<s64>(value); }
Extent integer_in(const Value& value) { return integers_in(single(value))[0]; }
double real_in(const Value& value) { return reals_in(single(value))[0]; }

std::vector<double> reals_in(const Value& value) { return elements_of<f64>(value); }

double extreme(Reducer kind, const Value& constant) {
  const Value data = runtime::readable(constant);
  const core::Recording eager{nullptr};
  const bool is_byte = core::size_of(data.dtype()) == 1;
  return real_in(ops::reduce(kind, is_byte ? ops::cast(data, DType::f32) : data, {}, false));
}

Value as_real(const Value& x) {
  return core::is_floating(x.dtype()) ? x : ops::cast(x, DType::f64);
}

bool is_variable(const Value& value) {
  return value.graph() && (*value.graph())[value.node()].variable;
}

std::optional<double> known_number(const Value& value) {
  if (is_variable(value) || !core::is_floating(value.dtype())) return std::nullopt;
  Value source = value;
  while (source.graph() && (*source.graph())[source.node()].is_view())
    source = source.graph()->inputs_of(source.node())[0];
  if (source.size() != 1) return std::nullopt;
  return real_in(source);
}

Value tensor_of(std::span<const Extent> numbers, const Dims& shape) {
  return copied(numbers, shape);
}
Value tensor_of(std::span<const float> numbers, const Dims& shape) {
  return copied(numbers, shape);
}
Value tensor_of(std::span<const double> numbers, const Dims& shape) {
  return copied(numbers, shape);
}

Value filled(DType dtype, const Dims& shape, ops::Term number) {
  return ops::broadcast_to(ops::scalar(dtype, number), shape);
}

Value positions(Extent count, int axis, int rank) {
  return along(ops::arange(DType::s64, 0, count, 1), axis, rank);
}

Value along(const Value& vector, int axis, int rank) {
  return ops::reshape(vector, Dims::filled(rank, 1).with(axis, vector.size()));
}

Value as_matrix(const Value& x, int axis) {
  return ops::reshape(
      x, {x.shape().slice(0, axis).product(), x.shape().slice(axis, x.rank()).product()});
}
}  // namespace onednnl::importer
