// Moving elements: to the host, to a device, and within one.
module;
#include "base/standard.hpp"
module onednnl.core;

namespace onednnl::core {
namespace {
void after_users_read(const Device& device) {
  report_lost_update(device, Updates::of_this_thread, "This tensor is sound: read it again");
}
}  // namespace

bool overlap_on_host(Address a, Extent a_size, Address b, Extent b_size) {
  return a_size > 0 && b_size > 0 && std::less{}(a.kernel_bytes(), b.kernel_bytes() + b_size) &&
         std::less{}(b.kernel_bytes(), a.kernel_bytes() + a_size);
}

void fail_out_of_reach(const Device& device, const Value& value) {
  const std::string& own = value.device()->name;
  fail(
      Errc::invalid_arguments,
      "a tensor {}{} is on {}, and the work is on {}{}. They do not share their memory: `to` "
      "moves a tensor, a model or an `Rng`, and an `EngineScope` places new tensors. Work is where "
      "an op's first operand is, or a compiled function's arguments",
      value, value.where().line() > 0 ? text(" from {}", value.where()) : "", own,
      own == device.name ? "another engine for " : "", device.name);
}

HostBytes to_host(const std::shared_ptr<DeviceBuffer>& buffer, Extent offset, Extent size) {
  const Device& device = *buffer->device();
  const Address from{buffer->address().memory, offset};
  if (device.is_host()) return {buffer, from.kernel_bytes()};
  device.wait();
  if (buffer->status) device.faults.report(*buffer->status);
  const auto bytes = std::make_shared<std::vector<std::byte>>(size);
  device.download(from, *bytes);
  return {bytes, bytes->data()};
}

HostBytes to_host(const Value& value) {
  if (value.encoding()) return to_host(decoded(value));
  Extent last = 0;
  for (int i = 0; i < value.rank(); ++i) last += value.strides()[i] * (value.shape()[i] - 1);
  const Extent width = size_of(value.dtype());
  return to_host(value.buffer(), value.layout().offset * width,
                 value.shape().contains(0) ? 0 : (last + 1) * width);
}

HostBytes to_user(const Value& value) {
  HostBytes bytes = to_host(value);
  after_users_read(*value.device());
  return bytes;
}

void* address_for_others(const Value& value) {
  to_host(value.buffer(), 0, 0);
  after_users_read(*value.device());
  return value.size() > 0 ? value.kernel_bytes() : nullptr;
}

void to_device(const Device& device, Address to, Extent size, FunctionRef<void(std::byte*)> fill) {
  if (device.is_host()) return fill(to.kernel_bytes());
  std::vector<std::byte> staged(size);
  fill(staged.data());
  device.upload(std::move(staged), to);
}

void to_device(const Value& target, FunctionRef<void(std::byte*)> fill) {
  to_device(*target.device(), target.address(), target.size() * size_of(target.dtype()), fill);
}

std::shared_ptr<const StatusWord> submit(const Device& device, Work work,
                                         std::span<const Value> inputs,
                                         std::span<const Value> results) {
  if (!device.is_host()) {
    work.status = std::make_shared<StatusWord>();
    if (std::ranges::any_of(work.commands, &Command::writes_state))
      work.status->updater = thread_serial();
    for (const Value& input : inputs)
      if (const auto& status = input.buffer()->status) work.sources.push_back(status);
    for (const Value& result : results) result.buffer()->status = work.status;
  }
  device.enqueue(work);
  return std::move(work.status);
}

void submit_and_wait(const Device& device, Work work, std::span<const Value> inputs,
                     std::span<const Value> results) {
  device.wait();
  const auto status = submit(device, std::move(work), inputs, results);
  device.wait();
  if (status) device.faults.report(*status);
}

void Device::copy(const Value& from, const Value& to, bool is_state) const {
  if (from.size() == 0) return;
  const Command command{.kernel = copy_kernel(from.dtype(), from.layout(), to.strides()),
                        .inputs = {{.address = from.address()}},
                        .outputs = {{.address = to.address()}},
                        .site = current_site(),
                        .writes_state = is_state};
  submit(*this, {{&command, 1}}, {&from, 1}, {&to, is_state ? 0U : 1U});
}

Value copy(const Value& value, const Dims& strides) {
  if (value.encoding()) return copy(decoded(value), strides);
  Value result = Value::allocate(value.dtype(), value.shape(), strides, value.device());
  value.device()->copy(value, result, false);
  return result;
}

void overwrite(const Value& target, const Value& source) {
  check_reach(*target.device(), source);
  source.device()->copy(source, target, true);
}

Value owned_copy(const Value& value) { return copy(value, row_major(value.shape())); }

Value in_row_major(const Value& value) {
  return value.layout().is_row_major() ? value : owned_copy(value);
}
}  // namespace onednnl::core
