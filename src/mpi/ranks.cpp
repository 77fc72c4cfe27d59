// Collectives on MPI. Each starts with a meeting, at which every rank says what it is about to do.
// So a rank that has failed, has left or is out of step gives the others an error, and not a wait.
module;
#include <mpi.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>
module onednnl.mpi.ranks;
import onednnl.io;
import onednnl.ops;
import onednnl.runtime;
import onednnl.train;

namespace onednnl::mpi {
namespace {
using core::check;
using core::DType;
using core::Value;

/// Gradients are joined until they have so many elements: few messages, and little to copy at once.
constexpr Extent bucket_size = Extent{1} << 22;

struct Intent {
  enum class Kind { broadcast, average, succeeded, failed, leave };
  Kind kind;
  std::uint64_t shapes = 0;  ///< A digest of what it is about to send.
  Errc code = Errc::unknown;
  char message[492] = {};
};

/// MPI counts in `int`.
void in_pieces(Extent count, core::FunctionRef<void(Extent, int)> send) {
  constexpr Extent piece = Extent{1} << 28;
  for (Extent done = 0; done < count; done += piece)
    send(done, static_cast<int>(std::min(piece, count - done)));
}

class Job final : public Ranks, public std::enable_shared_from_this<Job> {
 public:
  Job() {
    int started = 0, ended = 0, level = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    check(ended == 0, Errc::runtime_error,
          "MPI has ended in this process, and cannot start again: keep the first World");
    owns_mpi_ = started == 0;
    if (owns_mpi_) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level);
    MPI_Comm_dup(MPI_COMM_WORLD, &all_);
    MPI_Comm_rank(all_, &rank_);
    MPI_Comm_size(all_, &size_);
    intents_.resize(size_);
  }

  ~Job() override {
    int ended = 0;
    MPI_Finalized(&ended);
    if (ended != 0) return;
    core::attempt({}, [&] { meet({Intent::Kind::leave}); });
    MPI_Comm_free(&all_);
    if (owns_mpi_) MPI_Finalize();
  }
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void broadcast(core::Walk model) override {
    std::vector<io::Slot> slots;
    std::vector<Value> copies;
    core::Digest shapes;
    const core::Status failure = core::attempt(core::current_site(), [&] {
      slots = io::slots_of(model);
      for (const io::Slot& slot : slots) {
        copies.push_back(core::owned_copy(runtime::readable(*slots[slot.source].value)));
        shapes.add(copies.back().dtype(), copies.back().shape());
      }
    });
    meet(failure ? failed(*failure) : Intent{Intent::Kind::broadcast, shapes.low});
    for (std::size_t i = 0; i < slots.size(); ++i) {
      if (slots[i].source != i) continue;
      in_pieces(copies[i].buffer()->size(), [&](Extent at, int count) {
        MPI_Bcast(copies[i].raw_bytes() + at, count, MPI_BYTE, 0, all_);
      });
    }
    for (const io::Slot& slot : slots) *slot.value = copies[slot.source];
    diverged_ = false;
  }

  void average(const core::Site& site, core::Walk tensors) noexcept override {
    const core::Status failure = core::attempt(site, [&] {
      const std::vector<io::Slot> slots = io::slots_of(tensors);
      for (const io::Slot& slot : slots)
        if (!slot.value->ok()) core::raise(slot.value->error());
      std::vector<Value*> bucket;
      Extent size = 0;
      for (std::size_t i = 0; size_ > 1 && i < slots.size(); ++i) {
        Value& value = *slots[i].value;
        const bool constant = value.graph() && !(*value.graph())[value.node()].variable;
        if (slots[i].source != i || !core::is_floating(value.dtype()) || constant) continue;
        bucket.push_back(&value);
        size += value.size();
        if (size < bucket_size) continue;
        average(std::exchange(bucket, {}));
        size = 0;
      }
      if (!bucket.empty()) average(bucket);
      for (const io::Slot& slot : slots) *slot.value = *slots[slot.source].value;
    });
    if (failure) core::attempt(site, [&] { train::spoil(tensors, *failure); });
  }

  void agree(const Error* failure, bool is_step) override {
    // The meeting at which this rank learnt of another's failure was this step's last.
    if (std::exchange(told_, false) && failure) core::raise(*failure);
    const core::Status status = core::attempt(core::current_site(), [&] {
      meet(failure ? failed(*failure) : Intent{Intent::Kind::succeeded});
    });
    told_ = false;
    if (!status) return;
    diverged_ |= is_step && first(Intent::Kind::succeeded) < size_;
    core::raise(failure ? *failure : *status);
  }

 private:
  static Intent failed(const Error& error) {
    Intent intent{Intent::Kind::failed, 0, error.code};
    error.text().copy(intent.message, sizeof intent.message - 1);
    return intent;
  }

  int first(Intent::Kind kind) const {
    const auto is = [&](const Intent& intent) { return intent.kind == kind; };
    return static_cast<int>(std::find_if(intents_.begin(), intents_.end(), is) - intents_.begin());
  }

  /// Returns if all ranks have the same intent, which is no failure. Else all of them throw.
  void meet(const Intent& own) {
    check(ending_.empty(), Errc::runtime_error, "{}", ending_);
    told_ = false;
    MPI_Allgather(&own, sizeof own, MPI_BYTE, intents_.data(), sizeof own, MPI_BYTE, all_);
    const auto is_own = [&](const Intent& other) {
      return other.kind == own.kind && other.shapes == own.shapes;
    };
    if (const int left = first(Intent::Kind::leave); left < size_) {
      ending_ = core::text("rank {} has left the job", left);
    } else if (const int loser = first(Intent::Kind::failed); loser < size_) {
      told_ = true;
      core::fail(intents_[loser].code, "rank {} failed: {}", loser, intents_[loser].message);
    } else if (!std::all_of(intents_.begin(), intents_.end(), is_own)) {
      ending_ =
          "the ranks are out of step: they make different calls, or have tensors of different "
          "shapes";
    }
    check(ending_.empty(), Errc::runtime_error, "{}", ending_);
  }

  void average(const std::vector<Value*>& bucket) {
    std::vector<Value> parts;
    for (const Value* value : bucket)
      parts.push_back(ops::reshape(ops::cast(*value, DType::f32), {value->size()}));
    const Value joined = ops::concat(parts, 0);
    const auto add_up = [job = shared_from_this()](std::span<const void* const> inputs,
                                                   std::span<const core::Dims>, void* out,
                                                   const core::Dims& shape) {
      check(!job->diverged_, Errc::runtime_error,
            "a step has succeeded on some ranks only: share the state again");
      job->meet({Intent::Kind::average, static_cast<std::uint64_t>(shape[0])});
      in_pieces(shape[0], [&](Extent at, int count) {
        MPI_Allreduce(static_cast<const float*>(inputs[0]) + at, static_cast<float*>(out) + at,
                      count, MPI_FLOAT, MPI_SUM, job->all_);
      });
    };
    const Value total = ops::custom(std::make_shared<core::CustomOp>(core::CustomOp{
                                        "MPI_Allreduce", ops::next_custom_serial(), add_up}),
                                    DType::f32, joined.shape(), {&joined, 1});
    for (Extent start = 0; Value* value : bucket) {
      const Value own =
          ops::reshape(ops::slice(total, 0, start, start + value->size()), value->shape());
      start += value->size();
      *value = ops::cast(ops::binary(core::Op::divide, own, size_), value->dtype());
    }
  }

  MPI_Comm all_ = MPI_COMM_NULL;
  int rank_ = 0, size_ = 1;
  bool owns_mpi_ = false, told_ = false, diverged_ = false;
  std::vector<Intent> intents_;
  std::string ending_;  ///< Why there can be no more meetings.
};
}  // namespace

std::shared_ptr<Ranks> Ranks::join() {
  static std::mutex mutex;
  static std::weak_ptr<Ranks> living;
  const std::scoped_lock lock{mutex};
  std::shared_ptr<Ranks> job = living.lock();
  if (!job) living = job = std::make_shared<Job>();
  return job;
}
}  // namespace onednnl::mpi
