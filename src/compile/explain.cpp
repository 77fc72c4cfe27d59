// Describing a plan.
module;
#include "base/standard.hpp"
module onednnl.passes;

namespace onednnl::passes {
bool Plan::has_realtime_kernels() const {
  return std::all_of(commands.begin(), commands.end(),
                     [](const core::Command& command) { return command.kernel->is_realtime; });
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
    const core::Command& command = commands[step.command];
    out += core::text("{}: {}{} = {} [{}{}]\n", s, step.dtype, step.shape, step.ops(),
                      command.kernel->name(), command.writes_state ? ", in place" : "");
  }
  return out;
}
}  // namespace onednnl::passes
