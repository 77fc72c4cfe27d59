// Taking tensors from one device to another. They go through the host.
module;
#include "base/standard.hpp"
module onednnl.runtime;
import onednnl.runtime.leaves;

namespace onednnl::runtime {
namespace {
using BufferPtr = std::shared_ptr<core::DeviceBuffer>;

/// Values that share all of a buffer still do afterwards.
class Mover {
 public:
  explicit Mover(core::DevicePtr device) : device_(std::move(device)) {}

  Value moved(const Value& value) {
    if (value.is_empty()) return value;
    if (!value.ok()) core::raise(value.error());
    if (value.device() == device_) return value;
    core::check(!value.graph() && !core::Recording::graph_for({}), Errc::invalid_graph,
                "a function that is compiled or differentiated stays on one engine: move its "
                "tensors before it is called");
    if (value.encoding() && !ops::quantized_parts_of(value) && !device_->is_host())
      return widened(value);
    const Extent reach = core::footprint(value.shape(), value.strides());
    if (!value.encoding() && reach * core::size_of(value.dtype()) != value.buffer()->size())
      return moved(core::copy(value, core::dense_like(value.shape(), value.strides())));
    BufferPtr& buffer = known_[value.buffer()->serial()];
    if (!buffer) buffer = value.encoding() ? encoded(value) : plain(value);
    return {value.dtype(), value.layout(), buffer};
  }

 private:
  BufferPtr plain(const Value& value) const {
    const Extent size = value.buffer()->size();
    const core::HostBytes bytes = core::to_user(core::transient(value));
    const auto buffer = std::make_shared<core::DeviceBuffer>(device_, size);
    core::to_device(*device_, buffer->address(), size,
                    [&](std::byte* to) { std::copy_n(bytes.get(), size, to); });
    return buffer;
  }

  /// A GPU's fastest products take f32.
  Value widened(const Value& value) {
    const ops::Encoded& parts = *ops::parts_of(value);
    BufferPtr& buffer = known_[value.buffer()->serial()];
    if (!buffer)
      buffer = plain(core::decoded(
          {value.dtype(), {parts.shape, core::row_major(parts.shape)}, value.buffer()}));
    return {value.dtype(), value.layout(), buffer};
  }

  BufferPtr encoded(const Value& value) {
    ops::Encoded parts = *ops::parts_of(value);
    for (Value* part : {&parts.codes, &parts.scale, &parts.step, &parts.offset})
      *part = moved(*part);
    return ops::encoded_value(std::move(parts), value.dtype()).buffer();
  }

  core::DevicePtr device_;
  std::map<std::uint64_t, BufferPtr> known_;
};
}  // namespace

Value moved(const Value& value, const core::DevicePtr& device) {
  return Mover{device}.moved(value);
}

void move_all(Walk values, const core::DevicePtr& device) {
  Mover mover{device};
  for (Value* value : Leaves{values}.values) *value = mover.moved(*value);
}

core::DevicePtr device_for(Walk values) {
  for (const Value* value : Leaves{values}.values)
    if (value->ok() && !value->device()->is_host()) return value->device();
  return core::thread_context().device;
}
}  // namespace onednnl::runtime
