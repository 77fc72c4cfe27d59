// Describing a plan.
module;
#include "base/standard.hpp"
module onednnl.passes;

namespace onednnl::passes {
namespace {
/// To a tenth. No locale has a say in it.
std::string microseconds(double time) {
  const long long tenths = std::llround(std::min(time, 1e15) * 10);
  return core::text("{}.{} us", tenths / 10, tenths % 10);
}

std::string why(const Verdict& verdict) {
  const std::string time = core::text("{} {}", verdict.is_measured ? "measured" : "estimated",
                                      microseconds(verdict.time));
  if (!verdict.rival) return time + ", with no rival";
  const char* reason = verdict.reason;
  if (!reason && verdict.rival_time < verdict.time)
    reason = std::string_view{verdict.rival}.starts_with("oneDNN")
                 ? "that needs copies or compile time"
                 : "that needs copies, or is within 3%";
  return core::text("{}, against {} for {}{}{}", time, microseconds(verdict.rival_time),
                    verdict.rival, reason ? ", but " : "", reason ? reason : "");
}
}  // namespace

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
  std::string lines;
  core::ProviderShares shares;
  for (std::size_t s = 0; s < steps.size(); ++s) {
    const Step& step = steps[s];
    const core::Command& command = commands[step.command];
    const std::string kernel = command.kernel->name();
    shares.add(kernel, step.verdict.estimate);
    lines += core::text("{}: {}{} = {} [{}{}]{}\n", s, step.dtype, step.shape, step.ops(), kernel,
                        command.writes_state ? ", in place" : "",
                        step.computes ? " " + why(step.verdict) : "");
  }
  return core::text("{} step{}, {} thread{}, an arena of {} bytes{}\n{}", steps.size(),
                    steps.size() == 1 ? "" : "s", threads, threads == 1 ? "" : "s", arena_size,
                    steps.empty() ? "" : "; by estimated time, " + shares.text(), lines);
}
}  // namespace onednnl::passes
