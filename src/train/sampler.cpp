// Shuffled batches. The order of an epoch follows from its number, so there is none to store.
module;
#include <bit>

#include "base/standard.hpp"
module onednnl.train;
import onednnl.ops;
import onednnl.runtime;

namespace onednnl::train {
namespace {
using Position = std::array<s64, 3>;

Value stored(const Position& position) {
  return core::owned_copy(ops::borrow(DType::s64, position.data(), 3, {3}, {3}));
}

Position read(const Value& value) {
  Position position;
  runtime::copy_out(value, position.data(), 3);
  check(position[1] >= 0 && position[1] < core::max_elements && position[2] >= 0,
        Errc::out_of_range, "the position in the data is invalid");
  return position;
}

/// One step of SplitMix64 from `state + word`. A checkpoint resumes in the middle of an order, so
/// this must never change.
std::uint64_t split_mix(std::uint64_t state, std::uint64_t word) {
  std::uint64_t x = state + word + 0x9e3779b97f4a7c15U;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
  return x ^ (x >> 31);
}

/// A permutation of the numbers below `count`: a Feistel network over enough bits for them, applied
/// until it gives one of them.
Extent shuffled(Extent index, Extent count, std::uint64_t key) {
  const int half = (std::bit_width(static_cast<std::uint64_t>(count - 1)) + 1) / 2;
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  do {
    std::uint64_t left = index >> half, right = index & mask;
    for (int round = 0; round < 8; ++round) {
      const std::uint64_t mixed = (left ^ split_mix(split_mix(key, round), right)) & mask;
      left = right;
      right = mixed;
    }
    index = static_cast<Extent>(left << half | right);
  } while (index >= count);
  return index;
}
}  // namespace

Sampler::Sampler(const core::Site& site, Extent count, Extent batch, std::uint64_t seed)
    : count_(count),
      batch_(batch),
      position_(core::attempt(site, {}, [&] { return stored({static_cast<s64>(seed), 0, 0}); })) {}

Position Sampler::position() const {
  const bool is_known =
      position_.ok() && !position_.graph() && position_.buffer()->serial() == known_serial_;
  return is_known ? known_ : read(position_);
}

Value Sampler::next() {
  check(!position_.ok() || !core::Recording::graph_for({&position_, 1}), Errc::invalid_graph,
        "call it outside the compiled function, and pass that the batch");
  has_failed_ = true;
  check(batch_ > 0 && batch_ <= count_ && count_ <= core::max_elements, Errc::invalid_arguments,
        "there is no batch of {} among {} samples", batch_, count_);
  auto [seed, epoch, used] = position();
  const core::DeviceScope device{position_.device()->is_host() ? core::thread_context().device
                                                               : position_.device()};
  if (used > count_ - batch_) ++epoch, used = 0;
  const Extent share = batch_ / ranks_;
  const Value indices = Value::allocate(DType::s64, {share});
  const std::uint64_t key = split_mix(split_mix(0, seed), epoch);
  core::to_device(indices, [&, first = used + rank_ * share](std::byte* to) {
    for (Extent i = 0; i < share; ++i)
      reinterpret_cast<s64*>(to)[i] = shuffled(first + i, count_, key);
  });
  position_ = stored(known_ = {seed, epoch, used + batch_});
  known_serial_ = position_.buffer()->serial();
  has_failed_ = false;
  return indices;
}

Extent Sampler::epoch() const {
  if (has_failed_) return INT64_MAX;
  const auto [seed, epoch, used] = position();
  return batch_ > 0 && count_ >= batch_ && used > count_ - batch_ ? epoch + 1 : epoch;
}

void Sampler::shard(Extent rank, Extent ranks) {
  check(rank >= 0 && rank < ranks, Errc::invalid_arguments, "there is no rank {} among {}", rank,
        ranks);
  check(batch_ % ranks == 0, Errc::invalid_arguments,
        "a batch of {} does not divide among {} ranks", batch_, ranks);
  rank_ = rank;
  ranks_ = ranks;
}

void Sampler::walk(core::Walker& walker) {
  walk_own(walker, "position", position_, DType::s64, 1);
  const auto saved_count = walker.option("count", static_cast<double>(count_)),
             saved_batch = walker.option("batch", static_cast<double>(batch_));
  if (!saved_count || !saved_batch ||
      (*saved_count == static_cast<double>(count_) && *saved_batch == static_cast<double>(batch_)))
    return;
  const auto extent_of = [](double number) {
    check(std::abs(number) <= static_cast<double>(core::max_elements), Errc::invalid_file,
          "the checkpoint's sampler has a count or a batch of {}", number);
    return static_cast<Extent>(number);
  };
  const Extent count = extent_of(*saved_count), batch = extent_of(*saved_batch);
  if (count_ == 0) {
    count_ = count;
    batch_ = batch;
    return shard(rank_, ranks_);
  }
  // The position counts samples, so another batch size goes on through the same order.
  const auto [seed, epoch, used] = position();
  if (used == 0) return;
  if (used > count - batch)
    position_ = stored({seed, epoch + 1, 0});
  else
    check(count == count_, Errc::invalid_arguments,
          "the checkpoint's sampler is within an epoch of {} samples, and this one has {}, in "
          "another order: resume with those, and change them when an epoch has ended",
          count, count_);
}
}  // namespace onednnl::train
