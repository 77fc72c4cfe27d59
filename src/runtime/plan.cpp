// Running a plan, and describing it.
module;
#include <cstddef>
#include <span>
#include <string>
#include <vector>
module onednnl.runtime.plan;
import onednnl.backend.native;

namespace onednnl::runtime {
void Plan::run(std::span<std::byte* const> bases) const {
  std::vector<const void*> inputs;
  const auto launch_of = [&](const Step& step) {
    inputs.clear();
    for (const Address& input : step.inputs)
      inputs.push_back(input.base < 0 ? input.constant : bases[input.base] + input.offset);
    return core::Launch{inputs, bases[step.output.base] + step.output.offset,
                        bases[0] + step.scratch};
  };
  const core::Recording eager{nullptr};
  std::size_t done = 0;
  try {
    for (const Step& step : steps) {
      const core::SiteScope site{step.blamed};
      const core::Launch launch = launch_of(step);
      step.kernel->run(launch);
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

std::string Plan::explain() const {
  std::string out =
      core::text("{} steps, {} threads, an arena of {} bytes\n", steps.size(), threads, arena_size);
  for (std::size_t s = 0; s < steps.size(); ++s) {
    const Step& step = steps[s];
    std::string ops, previous;
    for (const core::Site& site : step.sites) {
      const std::string op =
          site.where.line() == 0 ? site.name : core::text("{} ({})", site.name, site.where);
      if (op != previous) ops += (ops.empty() ? "" : " + ") + op;
      previous = op;
    }
    out += core::text("{}: {}{} = {} [{}{}]\n", s, step.dtype, step.shape,
                      step.computes ? ops : "a new layout at " + ops, step.kernel->name(),
                      step.on_state ? ", in place" : "");
  }
  return out;
}
}  // namespace onednnl::runtime
