// The arenas and the memory for results that a function keeps between its calls.
module;
#include <bit>
#include <list>
#include <mutex>

#include "base/process.hpp"
#include "base/standard.hpp"
module onednnl.runtime.plan;

namespace onednnl::runtime {
namespace {
using core::DeviceBuffer;
/// Moving one between lists allocates nothing. What is dropped goes after the lock, for it calls
/// the user's allocator.
using Buffers = std::list<DeviceBuffer>;

/// The system's allocator reuses smaller blocks by itself.
constexpr Extent least_kept = 64 << 10;

/// Up to an eighth more, so that what grows a little at each call seldom needs a new block.
Extent with_room(Extent size) {
  const auto unit = static_cast<Extent>(std::bit_floor(static_cast<std::uint64_t>(size) | 8) / 8);
  return core::round_up(size, unit);
}

/// What recent calls have needed. It falls slowly, so that inputs of mixed lengths share memory,
/// but for a call that is far smaller.
Extent recent_need(Extent before, Extent now) {
  return std::max(now, std::min(before - before / 8, 16 * now));
}
}  // namespace

struct Spares::State {
  core::Mutex mutex;
  std::vector<std::unique_ptr<DeviceBuffer>> arenas;
  Buffers results;  ///< The oldest first.
  Extent result_bytes = 0, most_result_bytes = 0, arena_bytes = 0;

  void drop_surplus(Buffers& dropped) {
    while (result_bytes > most_result_bytes) {
      result_bytes -= results.front().size();
      dropped.splice(dropped.end(), results, results.begin());
    }
  }

  /// The owner of a result's buffer.
  struct Lent {
    Buffers buffer;
    std::weak_ptr<State> home;

    ~Lent() {
      const std::shared_ptr<State> state = home.lock();
      if (!state) return;
      const std::scoped_lock lock{state->mutex};
      state->result_bytes += buffer.front().size();
      state->results.splice(state->results.end(), buffer);
      state->drop_surplus(buffer);
    }
  };
};

Spares::Spares() : state_(std::make_shared<State>()) {}

core::Address Spares::Loan::arena(Extent size) {
  if (State& state = *spares_.state_; !arena_) {
    const std::scoped_lock lock{state.mutex};
    if (!state.arenas.empty()) {
      arena_ = std::move(state.arenas.back());
      state.arenas.pop_back();
    }
  }
  if (!arena_ || arena_->device() != device_ || arena_->size() < size) {
    const bool has_grown = std::exchange(arena_, nullptr) != nullptr;
    arena_ = std::make_unique<DeviceBuffer>(device_, has_grown ? with_room(size) : size);
  }
  arena_needed_ = std::max(arena_needed_, size);
  return arena_->address();
}

core::Value Spares::Loan::result(core::DType dtype, const core::Dims& shape) {
  const Extent needed = shape.product() * core::size_of(dtype), size = with_room(needed);
  if (needed < least_kept || !device_->is_host())
    return core::Value::allocate(dtype, shape, core::row_major(shape), device_);
  const auto lent = std::make_shared<State::Lent>();
  State& state = *spares_.state_;
  {
    const std::scoped_lock lock{state.mutex};
    const auto found = std::ranges::find_if(state.results, [&](const DeviceBuffer& spare) {
      return spare.size() >= size && spare.size() <= 2 * needed && spare.device() == device_;
    });
    if (found != state.results.end()) {
      state.result_bytes -= found->size();
      lent->buffer.splice(lent->buffer.end(), state.results, found);
    }
  }
  DeviceBuffer& buffer =
      lent->buffer.empty() ? lent->buffer.emplace_back(device_, size) : lent->buffer.front();
  buffer.touch();
  lent->home = spares_.state_;
  result_bytes_ += buffer.size();
  return {dtype, {shape, core::row_major(shape)}, {lent, &buffer}};
}

void Spares::Loan::end() {
  State& state = *spares_.state_;
  std::vector<std::unique_ptr<DeviceBuffer>> dropped_arenas;
  Buffers dropped;
  const std::scoped_lock lock{state.mutex};
  state.most_result_bytes = recent_need(state.most_result_bytes, result_bytes_);
  state.drop_surplus(dropped);
  state.arena_bytes = recent_need(state.arena_bytes, arena_needed_);
  if (!arena_ || arena_->size() > 2 * state.arena_bytes + spare_bytes) return;
  // After a burst of calls, as many stay as the engine's threads can keep busy.
  Extent room = spare_bytes + arena_->size() * (device_->threads - 1);
  for (const auto& other : state.arenas) room -= other->size();
  while (room < 0) {
    room += state.arenas.front()->size();
    dropped_arenas.push_back(std::move(state.arenas.front()));
    state.arenas.erase(state.arenas.begin());
  }
  state.arenas.push_back(std::move(arena_));
}
}  // namespace onednnl::runtime
