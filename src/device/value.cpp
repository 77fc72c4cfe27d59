module;
#include <atomic>
#include <source_location>

#include "base/standard.hpp"
module onednnl.core;

namespace onednnl::core {
namespace {
bool is_users(const Where& where) {
  // Most ops come from the file that the last one came from, and the search is slow beside a tiny
  // op.
  static constinit std::atomic<const char*> known = nullptr;
  if (where.line() == 0) return false;
  if (where.file_name() == known.load(std::memory_order_relaxed)) return true;
  if (std::strstr(where.file_name(), "/include/c++/") != nullptr) return false;
  known.store(where.file_name(), std::memory_order_relaxed);
  return true;
}

/// The ops that are documented to give views. The result of any other owns its memory.
bool may_borrow(std::string_view op) {
  constexpr std::string_view views[] = {
      "reshape", "flatten", "transpose", "swap_axes", "squeeze",   "unsqueeze", "broadcast_to",
      "slice",   "select",  "split",     "chunk",     "unflatten", "join_axes"};
  return std::find(std::begin(views), std::end(views), op) != std::end(views);
}
}  // namespace

void check_shape(const Dims& shape) {
  Extent total = 1;
  for (const Extent extent : shape) {
    if (is_name(extent))
      fail(Errc::invalid_shape,
           "`{0}` is a name and no size: ask a tensor, with `extent_of<{0}>(x)`",
           names::decode(extent).text);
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
  if (CopyObserver* observer = thread_context().copy_observer; observer && ok() && buffer())
      [[unlikely]]
    observer->copied(other, *this);
}

Value& Value::operator=(const Value& other) { return *this = Value{other}; }

Value::Value(Error error)
    : data_(std::make_shared<Data>(Data{.error = std::make_unique<Error>(std::move(error))})) {}

Value::Value(DType dtype, const Layout& layout, std::shared_ptr<DeviceBuffer> buffer)
    : data_(std::make_shared<Data>(Data{.dtype = dtype,
                                        .layout = layout,
                                        .buffer = std::move(buffer),
                                        .where = current_site().where})) {}

Value::Value(std::shared_ptr<Graph> graph, NodeId node) {
  const Node& recorded = (*graph)[node];
  data_ = std::make_shared<Data>(Data{.dtype = recorded.dtype,
                                      .layout = {.shape = recorded.shape},
                                      .graph = std::move(graph),
                                      .node = node,
                                      .where = recorded.site.where});
}

Value Value::allocate(DType dtype, const Dims& shape, const Dims& strides,
                      const DevicePtr& device) {
  return {dtype,
          {shape, strides},
          std::make_shared<DeviceBuffer>(device, shape.product() * size_of(dtype))};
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
  const DevicePtr& device = current_device();
  if (device->is_host() && reinterpret_cast<std::uintptr_t>(elements) % size_of(dtype) == 0)
    return {dtype,
            {shape, strides},
            std::make_shared<DeviceBuffer>(device, elements, size, std::move(owner))};
  const auto lazy_copy = std::make_shared<DeviceBuffer>(
      device, size, [elements, owner](Extent offset, std::span<std::byte> to) {
        std::memcpy(to.data(), static_cast<const std::byte*>(elements) + offset, to.size());
      });
  if (!owner) lazy_copy->address();
  return {dtype, {shape, strides}, lazy_copy};
}

Value Value::encoded(DType dtype, const Dims& shape, const DevicePtr& device,
                     const std::shared_ptr<const Encoding>& encoding) {
  const Extent width = size_of(dtype);
  const auto buffer = std::make_shared<DeviceBuffer>(
      device, shape.product() * width, [=](Extent offset, std::span<std::byte> to) {
        const Recording eager{nullptr};
        const Value part = encoding->decode(dtype, {{std::ssize(to) / width}, {1}, offset / width});
        std::memcpy(to.data(), to_host(part).get(), to.size());
      });
  buffer->encoding = encoding;
  return {dtype, {shape, row_major(shape)}, buffer};
}

Error Value::error() const {
  if (data_) return *data_->error;
  const Site& site = current_site();
  return {Errc::uninitialised,
          text("{}: a tensor is uninitialised: nothing was assigned or loaded into it", site.name),
          site.where};
}

const DevicePtr& Value::device() const { return graph() ? graph()->device() : buffer()->device(); }

Address Value::address() const {
  return {buffer()->address().memory, layout().offset * size_of(dtype())};
}

bool Value::is_exclusive() const {
  return data_.use_count() == 1 && buffer().use_count() == 1 && buffer()->is_owned() && !encoding();
}

std::string describe(const Value& value) { return text("{}{}", value.dtype(), value.shape()); }

Value decoded(const Value& value) {
  if (!value.encoding()) return value;
  const Recording eager{nullptr};
  return value.encoding()->decode(value.dtype(), value.layout());
}

Value transient(const Value& value) {
  // A small tensor costs less to keep than to read again.
  constexpr Extent small = Extent{64} << 10;
  if (value.graph() || value.encoding() || value.buffer()->size() <= small) return decoded(value);
  const Extent width = size_of(value.dtype());
  std::shared_ptr<DeviceBuffer> part = value.buffer()->peek(
      value.layout().offset * width, footprint(value.shape(), value.strides()) * width);
  return part ? Value{value.dtype(), {value.shape(), value.strides()}, std::move(part)} : value;
}

void DetachScope::copied(const Value& source, Value& copy) {
  if (scope_.outer()) scope_.outer()->copied(source, copy);
  if (copy.buffer()->is_borrowed()) copy = owned_copy(copy);
}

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
    // The constants that an op makes for itself have to be within reach of its operands.
    std::optional<DeviceScope> scope;
    const DevicePtr& scoped = thread_context().device;
    for (const Value* operand : operands)
      if (operand && !scope &&
          operand->device()->memory_space != (scoped ? scoped->memory_space : 0))
        scope.emplace(operand->device());
    Value value = make();
    const bool borrows = value.ok() && value.buffer() && value.buffer()->is_borrowed();
    result = borrows && !may_borrow(site.name) ? owned_copy(value) : std::move(value);
  });
  // If even the error cannot be stored, the result stays empty, which is an error too.
  if (status) attempt(site, [&] { result = Value{std::move(*status)}; });
  return result;
}
}  // namespace onednnl::core
