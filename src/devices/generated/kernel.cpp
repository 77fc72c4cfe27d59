// From a recipe and a command's addresses to launches.
module;
#include <mutex>

#include "base/standard.hpp"
module onednnl.generated;

namespace onednnl::generated {
namespace {
void launch_pass(const Pass& pass, Program program, const Dispatch& dispatch) {
  std::vector<core::Memory> buffers;
  std::vector<Extent> numbers{dispatch.position, dispatch.command.writes_state};
  for (const Place& place : pass.places) {
    const auto [memory, offset] = dispatch.address(place);
    buffers.push_back(memory);
    numbers.push_back(offset);
  }
  if (pass.is_idle_in_place && buffers[0] == buffers[1] && numbers[2] == numbers[3]) return;
  buffers.push_back(dispatch.faults);
  numbers.insert(numbers.end(), pass.numbers.begin(), pass.numbers.end());
  dispatch.driver.launch(program, pass.groups, buffers, numbers);
}
}  // namespace

core::Address Dispatch::address(const Place& place) const {
  const core::Address base = (place.kind == Place::input    ? command.inputs[place.index]
                              : place.kind == Place::output ? command.outputs[place.index]
                                                            : command.scratch)
                                 .in(bases);
  return {base.memory, base.offset + place.offset};
}

DeviceKernel::DeviceKernel(std::string name, Recipe recipe, Programs& programs)
    : serial(core::next_serial()), name_(std::move(name)), recipe_(std::move(recipe)) {
  const auto compile = [&](Pass& pass) {
    programs_.push_back(pass.call ? nullptr : programs.get(std::exchange(pass.source, {})));
  };
  for (Pass& pass : recipe_.passes) compile(pass);
  if (recipe_.undo) compile(*recipe_.undo);
  scratch_size = recipe_.scratch_size;
  overwrites = recipe_.overwrites;
  can_undo = recipe_.undo.has_value();
  can_fail = !recipe_.faults.empty();
}

DeviceKernel::DeviceKernel(const Task& task) : serial(core::next_serial()) {
  const Node& node = task.first();
  std::vector<Dims> shapes;
  Extent downloaded = 0;
  for (const core::Operand& operand : task.operands) {
    shapes.push_back(operand.shape);
    downloaded += host_sizes.emplace_back(operand.shape.product() * core::size_of(operand.dtype));
  }
  host_sizes.push_back(node.shape.product() * core::size_of(node.dtype));
  name_ = core::text("host call of {}, which waits, downloads {} bytes and uploads {}",
                     node.op.custom->name, downloaded, host_sizes.back());
  on_host_ = [op = node.op.custom, shapes, shape = node.shape](const core::Launch& launch) {
    op->run(launch.inputs, shapes, launch.outputs[0], shape);
  };
}

void DeviceKernel::run(const core::Launch& launch) const { on_host_(launch); }

void DeviceKernel::launch(const Dispatch& dispatch) const {
  for (std::size_t i = 0; i < recipe_.passes.size(); ++i) {
    const Pass& pass = recipe_.passes[i];
    if (!pass.call) {
      launch_pass(pass, programs_[i], dispatch);
      continue;
    }
    std::vector<void*> pointers;
    for (const Place& place : pass.places) {
      pointers.push_back(dispatch.address(place).kernel_bytes());
      if (reinterpret_cast<std::uintptr_t>(pointers.back()) % library_alignment == 0) continue;
      std::call_once(unaligned_once_, [&] { unaligned_ = make_unaligned(); });
      return unaligned_->launch(dispatch);
    }
    const std::size_t operands = pointers.size() - 2;
    pass.call->run(std::span{pointers}.first(operands), pointers[operands],
                   static_cast<std::byte*>(pointers.back()) +
                       (-reinterpret_cast<std::uintptr_t>(pointers.back()) % workspace_alignment));
  }
}

void DeviceKernel::launch_undo(const Dispatch& dispatch) const {
  launch_pass(*recipe_.undo, programs_.back(), dispatch);
}

void DeviceKernel::raise(std::size_t fault, Extent number) const {
  recipe_.faults.at(fault)(number);
  core::fail(Errc::runtime_error, "the kernel has failed");
}
}  // namespace onednnl::generated
