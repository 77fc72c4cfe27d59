// Reading, writing and printing the elements of a value.
module;
#include <charconv>
#include <cstddef>
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <type_traits>
module onednnl.runtime;
import onednnl.passes;

namespace onednnl::runtime {
namespace {
std::string all_digits(double number) {
  char text[32];
  return {text, std::to_chars(text, text + sizeof text, number).ptr};
}

std::string element_at(const Value& value, Extent offset) {
  return core::with_type(value.dtype(), [&]<class T>(T element) -> std::string {
    std::memcpy(&element, value.raw_bytes() + offset * sizeof element, sizeof element);
    if constexpr (std::is_same_v<T, bool>)
      return element ? "true" : "false";
    else if constexpr (std::is_integral_v<T>)
      return core::describe(s64{element});
    else if constexpr (std::is_same_v<T, f64>)
      return all_digits(element);
    else
      return core::describe(static_cast<double>(element));
  });
}

void print_axis(const Value& value, int axis, Extent offset, Extent edge, std::string& out) {
  if (axis == value.rank()) {
    out += element_at(value, offset);
    return;
  }
  const Extent length = value.shape()[axis];
  out += '[';
  for (Extent i = 0; i < length; ++i) {
    if (i > 0) out += ", ";
    if (i == edge && length > 2 * edge) {
      out += "..., ";
      i = length - edge;
    }
    print_axis(value, axis + 1, offset + i * value.strides()[axis], edge, out);
  }
  out += ']';
}
}  // namespace

Value readable(const Value& value) {
  if (!value.ok()) core::raise(value.error());
  if (!value.graph()) return value;
  core::check(
      !(*value.graph())[value.node()].variable, Errc::invalid_graph,
      "the data of {} depends on the input of a graph, and is not known while that is recorded",
      value);
  const core::Recording eager{nullptr};
  return *passes::Constants{*value.graph()}.value(value.node());
}

Value contiguous(const Value& value) { return core::in_row_major(readable(value)); }

void copy_out(const Value& value, void* to, Extent count) {
  Value data = readable(value);
  core::check(data.size() == count, Errc::invalid_shape,
              "{} has {} elements, and exactly {} are wanted", data, data.size(), count);
  core::check(to != nullptr || count == 0, Errc::null_pointer, "the buffer is a null pointer");
  // A view may be of the very memory that it is copied to.
  const std::byte *first = data.buffer()->bytes(), *target = static_cast<const std::byte*>(to);
  if (std::less{}(target, first + data.buffer()->size()) &&
      std::less{}(first, target + count * core::size_of(data.dtype())))
    data = core::owned_copy(data);
  core::executor().copy_to(data, to, core::row_major(data.shape()));
}

void* writable(Value& value) {
  if (!value.ok() || value.graph() || !value.is_exclusive() || !value.layout().is_row_major())
    value = core::owned_copy(readable(value));
  value.buffer()->touch();
  return value.raw_bytes();
}

std::string print(const Value& value) {
  if (value.is_empty()) return "uninitialised";
  if (!value.ok()) return "error: " + value.error().text();
  std::string out = core::describe(value) + ' ';
  if (value.graph()) return out + "recorded";
  if (value.size() == 0) return out + "[]";
  if (const core::Status unread = core::attempt({"print", value.where()}, [&] { value.bytes(); }))
    return "error: " + unread->text();
  print_axis(value, 0, 0, value.size() <= 1000 ? 1000 : value.rank() <= 4 ? 3 : 1, out);
  return out;
}
}  // namespace onednnl::runtime
