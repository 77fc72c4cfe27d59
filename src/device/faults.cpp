// Who hears of a fault that a late queue has found.
module;
#include <mutex>
#include <set>

#include "base/standard.hpp"
module onednnl.core;

namespace onednnl::core {
std::uint64_t thread_serial() {
  thread_local std::uint64_t serial = 0;
  return serial != 0 ? serial : serial = next_serial();
}

void FaultLog::add(const StatusWord& status) {
  if (!status.fault) return;
  const std::scoped_lock lock{mutex_};
  Fault& fault = *status.fault;
  const bool is_listed = std::exchange(fault.is_unheard, true);
  if (!is_listed || status.updater != 0) fault.updater = status.updater;
  if (is_listed) return;
  faults_.push_back(status.fault);
  if (faults_.size() < tidy_at_) return;
  // Of those that no tensor carries, only each thread's first can ever be reported.
  std::set<std::uint64_t> updaters;
  std::erase_if(faults_, [&](const std::shared_ptr<Fault>& each) {
    return each.use_count() == 1 && !updaters.insert(each->updater).second;
  });
  tidy_at_ = 2 * faults_.size() + 16;
}

Status FaultLog::take(FunctionRef<bool(const Fault&)> is_wanted) {
  const std::scoped_lock lock{mutex_};
  Status first;
  std::erase_if(faults_, [&](const std::shared_ptr<Fault>& each) {
    if (!is_wanted(*each)) return false;
    if (!first) first = each->error;
    each->is_unheard = false;
    return true;
  });
  return first;
}

void FaultLog::report(const StatusWord& status) {
  if (!status.fault) return;
  const Error& error = status.fault->error;
  // One call may be several ops, which each find the same.
  take([&](const Fault& each) {
    return &each == status.fault.get() ||
           (each.updater == 0 && each.error.message == error.message &&
            each.error.where.line() == error.where.line());
  });
  raise(error);
}

void wait_for(const Device& device) {
  device.wait();
  if (const Status fault = device.faults.take([](const Fault&) { return true; })) raise(*fault);
}

void report_lost_update(const Device& device, Updates whose, std::string_view outcome) {
  if (device.is_host()) return;
  Status fault = device.faults.take([&](const Fault& each) {
    return whose == Updates::of_any_thread ? each.updater != 0 : each.updater == thread_serial();
  });
  if (!fault) return;
  fault->message += text(". That was an earlier call, which left its state as it was. {}", outcome);
  raise(*fault);
}
}  // namespace onednnl::core
