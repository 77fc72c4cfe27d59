module;
#include "base/standard.hpp"
module onednnl.exchange;
import onednnl.ops;
import onednnl.runtime;

namespace onednnl::exchange {
using core::check;

namespace {
/// Keeps another library's memory alive. The buffer still counts as borrowed, for that library may
/// write to it again, and neither a result nor a constant may change then.
struct Keeper {
  std::shared_ptr<core::DeviceBuffer> buffer;
  std::shared_ptr<const void> owner;
  void operator()(core::DeviceBuffer* /*buffer*/) {
    buffer->device()->finish();
    *this = {};
  }
};

// The numbers of dlpack.h.
constexpr int dl_cpu = 1, dl_cuda = 2;

Value borrow(DType dtype, const Dims& extents, const Dims& shape, Dims strides, const void* base,
             std::uint64_t offset, std::shared_ptr<const void> owner) {
  ops::check_extents(shape, extents);
  // A stride that is never taken may be anything.
  for (int axis = 0; axis < shape.rank(); ++axis)
    if (shape[axis] == 1 || shape.contains(0)) strides[axis] = core::row_major(shape)[axis];
  check(offset <= PTRDIFF_MAX / 2, Errc::invalid_layout, "the offset {} is too large", offset);
  const auto* first = base ? static_cast<const std::byte*>(base) + offset : nullptr;
  const core::DevicePtr& device = core::current_device();
  const Extent count = core::footprint(shape, strides), width = core::size_of(dtype);
  const bool is_on_device = !device->is_host() && first && count > 0;
  check(!is_on_device || reinterpret_cast<std::uintptr_t>(first) % width == 0, Errc::invalid_layout,
        "the elements on {} are not aligned to their {} bytes", device->name, width);
  Value view =
      is_on_device
          ? Value{dtype,
                  {shape, strides},
                  std::make_shared<core::DeviceBuffer>(device, first, count * width, nullptr)}
          : Value::wrap(dtype, shape, strides, first, count);
  if (!owner || !view.buffer()->is_borrowed()) return view;
  return {dtype, view.layout(), {view.buffer().get(), Keeper{view.buffer(), std::move(owner)}}};
}
}  // namespace

Dims dims_from(std::span<const Extent> list, int rank) {
  check(std::ssize(list) == rank, Errc::invalid_shape, "the rank is {}, and the type's is {}",
        list.size(), rank);
  Dims dims;
  for (const Extent value : list) dims.push_back(value);
  return dims;
}

Value adopt(DType dtype, const Dims& extents, const Dims& shape, const Dims& strides,
            const void* base, std::uint64_t offset, std::shared_ptr<const void> owner) {
  core::require_host(*core::current_device());
  return borrow(dtype, extents, shape, strides, base, offset, std::move(owner));
}

Value adopt_from(int type, int id, DType dtype, const Dims& extents, const Dims& shape,
                 const Dims& strides, const void* base, std::uint64_t offset,
                 std::shared_ptr<const void> owner) {
  if (type == dl_cpu) return adopt(dtype, extents, shape, strides, base, offset, std::move(owner));
  check(type == dl_cuda, Errc::unimplemented,
        "the memory is on DLPack's device type {}, not on the CPU or a CUDA device", type);
  const core::Device& device = *core::current_device();
  check(
      device.kind == EngineKind::cuda && device.ordinal() == id, Errc::unimplemented,
      "the memory is on DLPack's device type {}, the CUDA device {}, and the current engine is {}",
      type, id, device.name);
  return borrow(dtype, extents, shape, strides, base, offset, std::move(owner));
}

DLPlace share(const Value& value) {
  const core::Device& device = *value.device();
  const bool is_cuda = device.kind == EngineKind::cuda;
  if (!is_cuda) core::require_host(device);
  return {is_cuda ? dl_cuda : dl_cpu, device.ordinal(), core::address_for_others(value)};
}

bool may_dangle(const Value& value) {
  return value.buffer()->is_borrowed() && std::get_deleter<Keeper>(value.buffer()) == nullptr;
}

Value with_distinct_elements(const Value& value) {
  const Value data = runtime::readable(value);
  const Dims& shape = data.shape();
  if (data.layout().is_row_major())
    return {data.dtype(), {shape, core::row_major(shape), data.layout().offset}, data.buffer()};
  Dims strides = data.strides();
  const Dims order = core::memory_order(shape, strides);
  Extent spanned = 1;
  for (int i = shape.rank() - 1; i >= 0; --i) {
    const Extent axis = order[i];
    if (shape[axis] == 1) strides[axis] = spanned;
    if (strides[axis] < spanned) return core::owned_copy(data);
    spanned = strides[axis] * shape[axis];
  }
  return {data.dtype(), {shape, strides, data.layout().offset}, data.buffer()};
}

Value with_strides(const Value& value, const Dims& strides) {
  Value data = runtime::readable(value);
  if (core::same_layout(data.shape(), data.strides(), strides)) return data;
  check(core::Layout{data.shape(), strides}.is_dense(), Errc::invalid_layout,
        "{} does not have the strides {}, and a copy cannot have their gaps", data, strides);
  return core::copy(data, strides);
}

DLType dl_type(DType dtype) {
  enum : std::uint8_t { dl_int = 0, dl_uint = 1, dl_float = 2, dl_bfloat = 4, dl_bool = 6 };
  return {dtype == DType::bf16       ? dl_bfloat
          : core::is_floating(dtype) ? dl_float
          : dtype == DType::boolean  ? dl_bool
          : dtype == DType::u8       ? dl_uint
                                     : dl_int,
          static_cast<std::uint8_t>(8 * core::size_of(dtype))};
}

void check_dl_type(DLType type, int lanes, DType dtype) {
  constexpr std::string_view kinds[] = {"int",    "uint",    "float", "handle",
                                        "bfloat", "complex", "bool",  "exotic"};
  const DLType wanted = dl_type(dtype);
  check(lanes == 1, Errc::invalid_data_type, "the elements are vectors of {} lanes", lanes);
  check(type.code == wanted.code && type.bits == wanted.bits, Errc::invalid_data_type,
        "the elements are {}{}, not {}", kinds[std::min<std::size_t>(type.code, 7)], type.bits,
        dtype);
}
}  // namespace onednnl::exchange
