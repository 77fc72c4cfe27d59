// A function is recorded again for each new shape. If a tensor that it captured by reference had
// changed meanwhile, its plans would give two different answers, so that is refused.
module;
#include <mutex>
#include <unordered_set>

#include "base/process.hpp"
#include "base/standard.hpp"
module onednnl.runtime;

namespace onednnl::runtime {
namespace {
using core::Digest;

/// Buffers that are made or written from now on have greater serials.
std::uint64_t serial_now() { return core::DeviceBuffer{nullptr, nullptr, 0, {}}.serial(); }

Digest contents_of(const Value& value) {
  Digest digest = core::digest_of(value);
  // Its owner changes borrowed memory without our knowing.
  const core::DeviceBuffer& buffer = *value.buffer();
  if (buffer.is_borrowed())
    digest.add_bytes(core::to_host(value.buffer(), 0, buffer.size()).get(), buffer.size());
  return digest;
}
}  // namespace

/// The first handle of an older buffer to be copied is one that outlives the recording, for every
/// temporary handle has been copied from such a one.
struct CaptureWatch::State final : core::CopyObserver {
  core::CopyObserverScope scope{this};
  std::uint64_t start = serial_now();
  std::unordered_set<std::uint64_t> seen;
  std::vector<Capture> captures;

  void copied(const Value& value, Value& /*copy*/) override {
    const std::uint64_t serial = value.buffer()->serial();
    if (serial > start || !seen.insert(serial).second) return;
    // What is not recorded is the library's own work, such as finding a folded constant.
    if (core::Recording::graph_for({})) captures.push_back({&value, value});
  }
};

CaptureWatch::CaptureWatch() : state_(std::make_unique<State>()) {}
CaptureWatch::~CaptureWatch() = default;

std::vector<CaptureWatch::Capture> CaptureWatch::stop() {
  return std::move(std::exchange(state_, nullptr)->captures);
}

struct CaptureHistory::State {
  struct Known {
    Digest contents, type;
    Extent bytes;
  };
  core::Mutex mutex;
  std::unordered_map<const void*, Known> holders;
  std::uint64_t first_recording = 0;
  Extent bytes = 0;
};

CaptureHistory::CaptureHistory() : state_(std::make_unique<State>()) {}
CaptureHistory::~CaptureHistory() = default;

Extent CaptureHistory::add(std::span<const CaptureWatch::Capture> captures) {
  std::unordered_map<const void*, State::Known> now;
  for (const auto& [holder, value] : captures)
    now.insert({holder,
                {contents_of(value), Digest{}.add(value.dtype(), value.shape()),
                 value.encoding() ? 0 : value.buffer()->size()}});

  const std::scoped_lock lock{state_->mutex};
  auto& holders = state_->holders;
  std::uint64_t& first_recording = state_->first_recording;
  if (first_recording == 0) first_recording = serial_now();
  // Assigning a whole list or pointer brings new holders: a newer tensor stands in for its like.
  const auto replaces_another = [&](const State::Known& newer) {
    return std::any_of(holders.begin(), holders.end(), [&](const auto& old) {
      return old.second.type == newer.type && old.second.contents != newer.contents &&
             std::none_of(now.begin(), now.end(), [&](const auto& present) {
               return present.second.contents == old.second.contents;
             });
    });
  };
  for (const auto& [holder, value] : captures) {
    const auto known = holders.find(holder);
    const bool changed = known != holders.end() ? known->second.contents != now.at(holder).contents
                                                : value.buffer()->serial() > first_recording &&
                                                      replaces_another(now.at(holder));
    core::check(!changed, Errc::invalid_graph,
                "the tensor {} that it captured by reference has changed since it was first "
                "recorded: compile it again, or pass that tensor as an argument",
                value);
  }
  for (const CaptureWatch::Capture& capture : captures)
    if (const auto& known = *now.find(capture.holder); holders.insert(known).second)
      state_->bytes += known.second.bytes;
  return state_->bytes;
}
}  // namespace onednnl::runtime
