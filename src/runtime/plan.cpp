// Running a plan, and describing it.
module;

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <span>
#include <string>
#include <vector>
module onednnl.runtime.plan;
import onednnl.cpu.native;

namespace onednnl::runtime {
void Plan::run(std::span<std::byte* const> bases, std::span<double> milliseconds) const {
  // The addresses of a step's inputs lie at the start of the arena.
  auto* inputs = reinterpret_cast<const void**>(bases[0]);
  const auto launch_of = [&](const Step& step) {
    const void** next = inputs;
    for (const Address& input : step.inputs)
      *next++ = input.base < 0 ? input.constant : bases[input.base] + input.offset;
    return core::Launch{{inputs, step.inputs.size()},
                        bases[step.output.base] + step.output.offset,
                        bases[0] + step.scratch};
  };
  const core::Recording eager{nullptr};
  std::size_t done = 0;
  try {
    for (const Step& step : steps) {
      const core::SiteScope site{step.blamed};
      const core::Launch launch = launch_of(step);
      using Clock = std::chrono::steady_clock;
      const Clock::time_point start = milliseconds.empty() ? Clock::time_point{} : Clock::now();
      step.kernel->run(launch);
      if (!milliseconds.empty())
        milliseconds[done] =
            std::chrono::duration<double, std::milli>(Clock::now() - start).count();
      ++done;
      if (check_finite && step.computes && core::is_floating(step.dtype))
        core::check(native::all_finite(step.dtype, launch.output, step.shape.product()),
                    Errc::not_finite, "its result {}{} holds a NaN or an infinity", step.dtype,
                    step.shape);
    }
  } catch (...) {
    while (done-- > 0)
      if (steps[done].on_state) steps[done].kernel->undo(launch_of(steps[done]));
    throw;
  }
}

bool Plan::has_realtime_kernels() const {
  return std::all_of(steps.begin(), steps.end(),
                     [](const Step& step) { return step.kernel->is_realtime; });
}

std::string Step::ops() const {
  std::vector<std::string> named;
  std::string out = computes ? "" : "a new layout at ";
  for (const core::Site& site : sites) {
    const std::string op =
        site.where.line() == 0 ? site.name : core::text("{} ({})", site.name, site.where);
    if (std::find(named.begin(), named.end(), op) != named.end()) continue;
    out += (named.empty() ? "" : " + ") + op;
    named.push_back(op);
  }
  return out;
}

std::string Plan::explain() const {
  std::string out =
      core::text("{} step{}, {} thread{}, an arena of {} bytes\n", steps.size(),
                 steps.size() == 1 ? "" : "s", threads, threads == 1 ? "" : "s", arena_size);
  for (std::size_t s = 0; s < steps.size(); ++s) {
    const Step& step = steps[s];
    out += core::text("{}: {}{} = {} [{}{}]\n", s, step.dtype, step.shape, step.ops(),
                      step.kernel->name(), step.on_state ? ", in place" : "");
  }
  return out;
}
}  // namespace onednnl::runtime
