// Running a plan.
module;
#include <chrono>
#include <cstddef>
#include <span>
#include <vector>
module onednnl.runtime.plan;
import onednnl.cpu.native;

namespace onednnl::runtime {
namespace {
void check_finite(const core::TensorSpec& spec, const void* elements) {
  core::check(!core::is_floating(spec.dtype) ||
                  native::all_finite(spec.dtype, elements, spec.shape.product()),
              Errc::not_finite, "its result {}{} holds a NaN or an infinity", spec.dtype,
              spec.shape);
}
}  // namespace

void run_plan(const Plan& plan, std::span<std::byte* const> bases, std::span<double> milliseconds) {
  // The addresses of a step's inputs and outputs lie at the start of the arena.
  auto* addresses = reinterpret_cast<void**>(bases[0]);
  const auto launch_of = [&](const Step& step) {
    void** next = addresses;
    for (const Address& input : step.inputs)
      *next++ = input.base < 0 ? const_cast<std::byte*>(input.constant)
                               : bases[input.base] + input.offset;
    for (const Address& output : step.outputs) *next++ = bases[output.base] + output.offset;
    return core::Launch{{addresses, step.inputs.size()},
                        {addresses + step.inputs.size(), next},
                        bases[0] + step.scratch};
  };
  const core::Recording eager{nullptr};
  std::size_t done = 0;
  try {
    for (const Step& step : plan.steps) {
      const core::SiteScope site{step.blamed};
      const core::Launch launch = launch_of(step);
      using Clock = std::chrono::steady_clock;
      const Clock::time_point start = milliseconds.empty() ? Clock::time_point{} : Clock::now();
      step.kernel->run(launch);
      if (!milliseconds.empty())
        milliseconds[done] =
            std::chrono::duration<double, std::milli>(Clock::now() - start).count();
      ++done;
      if (!plan.check_finite || !step.computes) continue;
      check_finite({step.dtype, step.shape}, launch.outputs[0]);
      for (std::size_t i = 0; i < step.extra_outputs.size(); ++i)
        check_finite(step.extra_outputs[i], launch.outputs[i + 1]);
    }
  } catch (...) {
    while (done-- > 0)
      if (const Step& step = plan.steps[done]; step.on_state) step.kernel->undo(launch_of(step));
    throw;
  }
}
}  // namespace onednnl::runtime
