module;
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <source_location>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "device/copies.hpp"
module onednnl.core;

namespace onednnl::core {
namespace {
thread_local bool detaching = false;

bool is_users(const Where& where) {
  return where.line() != 0 && std::strstr(where.file_name(), "/include/c++/") == nullptr;
}

/// The ops that are documented to give views. The result of any other owns its memory.
bool may_borrow(std::string_view op) {
  constexpr std::string_view views[] = {"reshape", "flatten",   "transpose",    "swap_axes",
                                        "squeeze", "unsqueeze", "broadcast_to", "slice",
                                        "select",  "split",     "chunk"};
  return std::find(std::begin(views), std::end(views), op) != std::end(views);
}
}  // namespace

void check_shape(const Dims& shape) {
  Extent total = 1;
  for (const Extent extent : shape) {
    check(extent >= 0, Errc::invalid_shape, "the extent {} is negative", extent);
    const bool overflow = __builtin_mul_overflow(total, std::max<Extent>(extent, 1), &total);
    check(!overflow && total <= max_elements, Errc::invalid_shape,
          "the shape {} is too large: the limit is 2^48 elements", shape);
  }
}

Extent footprint(const Dims& shape, const Dims& strides) {
  check_shape(shape);
  Extent last = 0;
  for (int i = 0; i < shape.rank(); ++i) {
    check(strides[i] >= 0, Errc::invalid_layout, "the stride {} is negative", strides[i]);
    const Extent steps = std::max<Extent>(shape[i] - 1, 1);
    check(strides[i] <= (2 * max_elements - last) / steps, Errc::invalid_layout,
          "the strides {} are too large for the shape {}", strides, shape);
    last += strides[i] * std::max<Extent>(shape[i] - 1, 0);
  }
  return shape.contains(0) ? 0 : last + 1;
}

Value::Value(const Value& other) : data_(other.data_) {
  if (copy_observer && ok() && buffer()) [[unlikely]]
    copy_observer->copied(&other);
  if (detaching && ok() && buffer() && buffer()->is_borrowed()) [[unlikely]]
    *this = owned_copy(other);
}

Value& Value::operator=(const Value& other) { return *this = Value{other}; }

Value::Value(Error error)
    : data_(std::make_shared<Data>(Data{.error = std::make_unique<Error>(std::move(error))})) {}

Value::Value(DType dtype, const Layout& layout, std::shared_ptr<Buffer> buffer)
    : data_(std::make_shared<Data>(Data{.dtype = dtype,
                                        .layout = layout,
                                        .buffer = std::move(buffer),
                                        .where = current_site().where})) {}

Value::Value(std::shared_ptr<Graph> graph, NodeId node) {
  const Node& made = (*graph)[node];
  data_ = std::make_shared<Data>(Data{.dtype = made.dtype,
                                      .layout = {.shape = made.shape},
                                      .graph = std::move(graph),
                                      .node = node,
                                      .where = made.site.where});
}

Value Value::allocate(DType dtype, const Dims& shape, const Dims& strides, const Device& device) {
  return {
      dtype, {shape, strides}, std::make_shared<Buffer>(device, shape.product() * size_of(dtype))};
}

Value Value::allocate(DType dtype, const Dims& shape) {
  check_shape(shape);
  return allocate(dtype, shape, row_major(shape), current_device());
}

Value Value::wrap(DType dtype, const Dims& shape, const Dims& strides, const void* elements,
                  Extent count, std::shared_ptr<const void> owner) {
  const Extent needed = footprint(shape, strides);
  check(count >= needed, Errc::invalid_shape, "{}{} needs {} elements, and the buffer has {}",
        dtype, shape, needed, count);
  check(elements != nullptr || needed == 0, Errc::null_pointer, "the data is a null pointer");
  if (needed == 0) return allocate(dtype, shape);
  const Extent size = needed * size_of(dtype);
  if (reinterpret_cast<std::uintptr_t>(elements) % size_of(dtype) == 0)
    return {dtype,
            {shape, strides},
            std::make_shared<Buffer>(current_device(), elements, size, std::move(owner))};
  const auto aligned = std::make_shared<Buffer>(
      current_device(), size, [elements, owner](Extent offset, std::span<std::byte> to) {
        std::memcpy(to.data(), static_cast<const std::byte*>(elements) + offset, to.size());
      });
  if (!owner) aligned->bytes();
  return {dtype, {shape, strides}, aligned};
}

Error Value::error() const {
  if (data_) return *data_->error;
  const Site& site = current_site();
  return {Errc::uninitialised,
          text("{}: a tensor is uninitialised: nothing was assigned or loaded into it", site.name),
          site.where};
}

const Device& Value::device() const { return graph() ? graph()->device() : buffer()->device(); }

std::byte* Value::raw_bytes() const {
  return buffer()->bytes() + layout().offset * size_of(dtype());
}

bool Value::is_exclusive() const {
  return data_.use_count() == 1 && buffer().use_count() == 1 && buffer()->is_owned();
}

std::string describe(const Value& value) { return text("{}{}", value.dtype(), value.shape()); }

Value owned_copy(const Value& value) { return executor().copy(value, row_major(value.shape())); }

Value in_row_major(const Value& value) {
  return value.layout().is_row_major() ? value : owned_copy(value);
}

Value transient(const Value& value) {
  // A small tensor costs less to keep than to read again.
  constexpr Extent small = Extent{64} << 10;
  if (value.graph() || value.buffer()->size() <= small) return value;
  const Extent width = size_of(value.dtype());
  std::shared_ptr<Buffer> part = value.buffer()->peek(
      value.layout().offset * width, footprint(value.shape(), value.strides()) * width);
  return part ? Value{value.dtype(), {value.shape(), value.strides()}, std::move(part)} : value;
}

DetachScope::DetachScope() : outer_(std::exchange(detaching, true)) {}
DetachScope::~DetachScope() { detaching = outer_; }

Site users_site(Site site, std::span<const Value* const> operands) noexcept {
  if (is_users(site.where)) return site;
  for (const Value* operand : operands)
    if (operand && operand->ok() && is_users(operand->where()))
      return {site.name, operand->where()};
  return {site.name, current_site().where};
}

Value attempt(const Site& site, std::span<const Value* const> operands,
              FunctionRef<Value()> make) noexcept {
  for (const Value* operand : operands)
    if (operand && !operand->ok() && !operand->is_empty()) return *operand;
  Value result;
  Status status = attempt(users_site(site, operands), [&] {
    for (const Value* operand : operands)
      if (operand && operand->is_empty()) raise(operand->error());
    Value made = make();
    const bool borrows = made.ok() && made.buffer() && made.buffer()->is_borrowed();
    result = borrows && !may_borrow(site.name) ? owned_copy(made) : std::move(made);
  });
  // If even the error cannot be stored, the result stays empty, which is an error too.
  if (status) attempt(site, [&] { result = Value{std::move(*status)}; });
  return result;
}
}  // namespace onednnl::core
