// Reading, writing and printing the elements of a value.
module;
#include <charconv>

#include "base/standard.hpp"
module onednnl.runtime;
import onednnl.passes;

namespace onednnl::runtime {
namespace {
std::string all_digits(double number) {
  char text[32];
  return {text, std::to_chars(text, text + sizeof text, number).ptr};
}

std::string element_at(core::DType dtype, const std::byte* bytes) {
  return core::with_type(dtype, [&]<class T>(T element) -> std::string {
    std::memcpy(&element, bytes, sizeof element);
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

void print_axis(const Value& value, int axis, const std::byte* first, Extent edge,
                std::string& out) {
  if (axis == value.rank()) {
    out += element_at(value.dtype(), first);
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
    print_axis(value, axis + 1, first + i * value.strides()[axis] * core::size_of(value.dtype()),
               edge, out);
  }
  out += ']';
}
}  // namespace

Value readable(const Value& value) {
  if (!value.ok()) core::raise(value.error());
  if (!value.graph()) return core::decoded(value);
  core::check(
      !(*value.graph())[value.node()].variable, Errc::invalid_graph,
      "the data of {} depends on the input of a graph, and is not known while that is recorded",
      value);
  const core::Recording eager{nullptr};
  return *passes::Constants{*value.graph()}.value(value.node());
}

Value contiguous(const Value& value) { return core::in_row_major(readable(value)); }

void copy_out(const Value& value, void* to, Extent count) {
  const Value data = readable(value);
  core::check(data.size() == count, Errc::invalid_shape,
              "{} has {} elements, and exactly {} are wanted", data, data.size(), count);
  core::check(to != nullptr || count == 0, Errc::null_pointer, "the buffer is a null pointer");
  const Extent size = count * core::size_of(data.dtype());
  // Many elements are copied by all threads, and strided ones in a single pass. But a view may be
  // of the very memory that it is copied to.
  if (data.device()->is_host() && (size > 1 << 16 || !data.layout().is_row_major()) &&
      !core::overlap_on_host(data.buffer()->address(), data.buffer()->size(),
                             core::Address::on_host(to), size)) {
    const auto target = std::make_shared<core::DeviceBuffer>(data.device(), to, size, nullptr);
    return core::overwrite({data.dtype(), {data.shape(), core::row_major(data.shape())}, target},
                           data);
  }
  const auto from = core::to_user(core::in_row_major(data));
  if (size > 0) std::memmove(to, from.get(), size);
}

void make_writable(Value& value) {
  if (!value.ok() || value.graph() || !value.is_exclusive() || !value.layout().is_row_major())
    value = core::owned_copy(readable(value));
  value.buffer()->touch();
}

void edit_on_host(Value& value, core::FunctionRef<void(void*)> edit) {
  make_writable(value);
  std::shared_ptr<const std::byte> old = core::to_host(value);
  core::to_device(value, [&](std::byte* elements) {
    if (elements != old.get())
      std::memcpy(elements, old.get(), value.size() * core::size_of(value.dtype()));
    old.reset();
    edit(elements);
  });
}

std::string print(const Value& value) {
  if (value.is_empty()) return "uninitialised";
  if (!value.ok()) return "error: " + value.error().text();
  std::string out = core::describe(value) + ' ';
  if (value.graph()) return out + "recorded";
  if (value.size() == 0) return out + "[]";
  std::shared_ptr<const std::byte> first;
  if (const core::Status unread =
          core::attempt({"print", value.where()}, [&] { first = core::to_user(value); }))
    return "error: " + unread->text();
  print_axis(value, 0, first.get(), value.size() <= 1000 ? 1000 : value.rank() <= 4 ? 3 : 1, out);
  return out;
}
}  // namespace onednnl::runtime
