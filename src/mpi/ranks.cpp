// Collectives on MPI. Each starts with a meeting, at which every rank says what it is about to do.
// So a rank that has failed, has left or is out of step gives the others an error, and not a wait.
module;
#include <mpi.h>

#include <mutex>

#include "base/standard.hpp"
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

void check_mpi(int code, std::string_view call) {
  if (code == MPI_SUCCESS) return;
  char why[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  if (MPI_Error_string(code, why, &length) != MPI_SUCCESS) length = 0;
  core::fail(Errc::runtime_error, "{} failed with code {}: {}", call, code,
             std::string_view(why, length));
}

bool has_mpi_ended() {
  int ended = 0;
  check_mpi(MPI_Finalized(&ended), "MPI_Finalized");
  return ended != 0;
}

void check_may_call_mpi() {
  check(!has_mpi_ended(), Errc::runtime_error,
        "MPI has ended in this process, and cannot start again: keep the first World");
  int level = 0, is_main = 0;
  check_mpi(MPI_Query_thread(&level), "MPI_Query_thread");
  check_mpi(MPI_Is_thread_main(&is_main), "MPI_Is_thread_main");
  check(is_main != 0 || level >= MPI_THREAD_SERIALIZED, Errc::runtime_error,
        "only the thread that started MPI may call it, for it did not get MPI_THREAD_SERIALIZED");
}

/// A communicator of our own, with its meetings. `MPI_COMM_SELF` holds it, and MPI deletes what
/// that holds first of all when it ends: so a rank says that it leaves, whoever ends MPI.
class Channel {
 public:
  static std::shared_ptr<Channel> open() {
    auto channel = std::make_shared<Channel>();
    auto& [all, rank, size] = channel->ranks;
    check_mpi(MPI_Comm_rank(MPI_COMM_WORLD, &rank), "MPI_Comm_rank");
    check_mpi(MPI_Comm_size(MPI_COMM_WORLD, &size), "MPI_Comm_size");
    channel->intents.resize(size);
    // Unlike a duplicate, this does not run the callbacks of the program's attributes.
    check_mpi(MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &all), "MPI_Comm_split");
    check_mpi(MPI_Comm_set_errhandler(all, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
    check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &channel->key_, nullptr),
              "MPI_Comm_create_keyval");
    check_mpi(MPI_Comm_set_attr(MPI_COMM_SELF, channel->key_, channel.get()), "MPI_Comm_set_attr");
    return channel->held_by_mpi_ = channel;
  }

  /// After a failed call, MPI promises nothing of the communicator.
  void checked(int code, std::string_view call) {
    if (code != MPI_SUCCESS) ending = core::text("{} has failed", call);
    check_mpi(code, call);
  }

  /// Fills `intents`.
  void exchange(const Intent& own) {
    check(ending.empty(), Errc::runtime_error, "{}", ending);
    check_may_call_mpi();
    announce(own);
    checked(MPI_Wait(&request_, MPI_STATUS_IGNORE), "MPI_Wait");
  }

  /// Does not wait for the others, who may first need this rank in the program's own collectives.
  void leave() {
    if (!ending.empty()) return;
    announce({Intent::Kind::leave});
    ending = "MPI has ended in this process";
  }

  /// Leaves, and waits until the others know.
  void close() {
    if (!held_by_mpi_) return;
    check_may_call_mpi();
    check_mpi(MPI_Comm_delete_attr(MPI_COMM_SELF, key_), "MPI_Comm_delete_attr");
    check_mpi(MPI_Comm_free_keyval(&key_), "MPI_Comm_free_keyval");
  }

  struct {
    MPI_Comm all = MPI_COMM_NULL;
    int rank = 0, size = 1;
  } ranks;
  std::vector<Intent> intents;
  std::string ending;  ///< Why there can be no more meetings.

 private:
  void announce(const Intent& own) {
    own_ = own;
    checked(MPI_Iallgather(&own_, sizeof own_, MPI_BYTE, intents.data(), sizeof own_, MPI_BYTE,
                           ranks.all, &request_),
            "MPI_Iallgather");
  }

  // A failure here is none of the program's, whose error handler would end it.
  static int on_delete(MPI_Comm /*self*/, int /*key*/, void* attribute, void* /*extra*/) {
    const auto channel = std::move(static_cast<Channel*>(attribute)->held_by_mpi_);
    core::attempt({}, [&] {
      channel->leave();
      channel->checked(MPI_Wait(&channel->request_, MPI_STATUS_IGNORE), "MPI_Wait");
      channel->checked(MPI_Comm_free(&channel->ranks.all), "MPI_Comm_free");
    });
    return MPI_SUCCESS;
  }

  Intent own_{};
  MPI_Request request_ = MPI_REQUEST_NULL;
  int key_ = MPI_KEYVAL_INVALID;
  std::shared_ptr<Channel> held_by_mpi_;
};

/// The mean of integers, as the sums of their quotients and of their remainders, which cannot
/// overflow.
void whole_means(std::span<const s64> numbers, s64* means, s64 ranks,
                 core::FunctionRef<void(const void*, void*, Extent)> add_up) {
  std::vector<s64> parts, sums(2 * numbers.size());
  for (const s64 number : numbers) parts.insert(parts.end(), {number / ranks, number % ranks});
  add_up(parts.data(), sums.data(), std::ssize(sums));
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    check(sums[2 * i + 1] % ranks == 0, Errc::invalid_arguments,
          "the mean of integers or booleans over {} ranks is no whole number: cast them to a "
          "floating dtype first",
          ranks);
    means[i] = sums[2 * i] + sums[2 * i + 1] / ranks;
  }
}

class Job final : public Ranks, public std::enable_shared_from_this<Job> {
 public:
  Job(std::shared_ptr<Channel> channel, bool owns_mpi)
      : channel_(std::move(channel)), owns_mpi_(owns_mpi) {}

  ~Job() override {
    core::attempt({}, [&] {
      check_may_call_mpi();
      if (owns_mpi_)
        check_mpi(MPI_Finalize(), "MPI_Finalize");
      else
        channel_->leave();
    });
  }
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  int rank() const override { return channel_->ranks.rank; }
  int size() const override { return channel_->ranks.size; }

  void broadcast(core::Walk model) override {
    // Settings come first, for ties may depend on them. Rank 0 may have loaded its own.
    std::string json;
    const core::Status unwritten = core::attempt(core::current_site(), [&] {
      json = io::json_object(io::settings_of(model, io::Settings::of_fields));
    });
    meet(unwritten ? failed(*unwritten) : Intent{Intent::Kind::broadcast});
    Extent length = std::ssize(json);
    broadcast(&length, sizeof length);
    json.resize(length);
    broadcast(json.data(), length);

    std::vector<io::Slot> slots;
    std::vector<Value> copies;
    core::Digest shapes;
    const core::Status failure = core::attempt(core::current_site(), [&] {
      io::take_settings(model, io::parse_json_object(json, "rank 0"), "rank 0");
      slots = io::slots_of(model);
      for (const io::Slot& slot : slots) {
        copies.push_back(
            core::owned_copy(core::transient(runtime::readable(*slots[slot.source].value))));
        shapes.add(copies.back().dtype(), copies.back().shape());
      }
    });
    meet(failure ? failed(*failure) : Intent{Intent::Kind::broadcast, shapes.low});
    for (std::size_t i = 0; i < slots.size(); ++i)
      if (slots[i].source == i)
        runtime::edit_on_host(copies[i],
                              [&](void* bytes) { broadcast(bytes, copies[i].buffer()->size()); });
    for (const io::Slot& slot : slots) *slot.value = copies[slot.source];
    diverged_ = false;
  }

  void average(const core::Site& site, core::Walk tensors) noexcept override {
    const core::Status failure = core::attempt(site, [&] {
      const core::DeviceScope device{runtime::device_for(tensors)};
      const std::vector<io::Slot> slots = io::slots_of(tensors);
      for (const io::Slot& slot : slots)
        if (!slot.value->ok()) core::raise(slot.value->error());
      std::map<DType, Bucket> buckets;
      for (std::size_t i = 0; size() > 1 && i < slots.size(); ++i) {
        Value& value = *slots[i].value;
        if (slots[i].source != i || (slots[i].frozen && train::is_blank(value))) continue;
        const DType wide =
            core::is_floating(value.dtype()) ? core::working_type(value.dtype()) : DType::s64;
        Bucket& bucket = buckets[wide];
        bucket.values.push_back(&value);
        bucket.size += value.size();
        if (bucket.size >= bucket_size) average(std::exchange(bucket, {}), wide);
      }
      for (const auto& [wide, bucket] : buckets)
        if (!bucket.values.empty()) average(bucket, wide);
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
    diverged_ |= is_step && first(Intent::Kind::succeeded) < size();
    core::raise(failure ? *failure : *status);
  }

 private:
  struct Bucket {
    std::vector<Value*> values;
    Extent size = 0;
  };

  static Intent failed(const Error& error) {
    Intent intent{Intent::Kind::failed, 0, error.code};
    error.text().copy(intent.message, sizeof intent.message - 1);
    return intent;
  }

  int first(Intent::Kind kind) const {
    const std::vector<Intent>& intents = channel_->intents;
    const auto is = [&](const Intent& intent) { return intent.kind == kind; };
    return static_cast<int>(std::find_if(intents.begin(), intents.end(), is) - intents.begin());
  }

  /// Returns if all ranks have the same intent, which is no failure. Else all of them throw.
  void meet(const Intent& own) {
    told_ = false;
    channel_->exchange(own);
    const std::vector<Intent>& intents = channel_->intents;
    std::string& ending = channel_->ending;
    const auto is_own = [&](const Intent& other) {
      return other.kind == own.kind && other.shapes == own.shapes;
    };
    if (const int left = first(Intent::Kind::leave); left < size()) {
      ending = core::text("rank {} has left the job", left);
    } else if (const int loser = first(Intent::Kind::failed); loser < size()) {
      told_ = true;
      core::fail(intents[loser].code, "rank {} failed: {}", loser, intents[loser].message);
    } else if (!std::all_of(intents.begin(), intents.end(), is_own)) {
      ending =
          "the ranks are out of step: they make different calls, or have tensors of different "
          "shapes";
    }
    check(ending.empty(), Errc::runtime_error, "{}", ending);
  }

  void broadcast(void* bytes, Extent size) {
    in_pieces(size, [&](Extent at, int count) {
      channel_->checked(
          MPI_Bcast(static_cast<char*>(bytes) + at, count, MPI_BYTE, 0, channel_->ranks.all),
          "MPI_Bcast");
    });
  }

  void add_up(DType dtype, const void* own, void* sums, Extent size) {
    MPI_Datatype type = dtype == DType::f32   ? MPI_FLOAT
                        : dtype == DType::f64 ? MPI_DOUBLE
                                              : MPI_INT64_T;
    in_pieces(size, [&](Extent at, int count) {
      const Extent offset = at * core::size_of(dtype);
      channel_->checked(
          MPI_Allreduce(static_cast<const char*>(own) + offset, static_cast<char*>(sums) + offset,
                        count, type, MPI_SUM, channel_->ranks.all),
          "MPI_Allreduce");
    });
  }

  void average(const Bucket& bucket, DType wide) {
    std::vector<Value> parts;
    core::Digest shapes;
    for (const Value* value : bucket.values) {
      parts.push_back(ops::reshape(ops::cast(*value, wide), {value->size()}));
      shapes.add(value->dtype(), value->shape());
    }
    // An op without elements would not run, and this rank would miss its meeting.
    if (bucket.size == 0) parts.push_back(ops::full(wide, {1}, 0));
    const Value joined = ops::concat(parts, 0);
    const auto run = [job = shared_from_this(), shapes, wide](std::span<const void* const> inputs,
                                                              std::span<const core::Dims>,
                                                              void* out, const core::Dims& shape) {
      check(!job->diverged_, Errc::runtime_error,
            "a step has succeeded on some ranks only: share the state again");
      job->meet({Intent::Kind::average, shapes.low});
      if (wide != DType::s64) return job->add_up(wide, inputs[0], out, shape[0]);
      whole_means(
          {static_cast<const s64*>(inputs[0]), static_cast<std::size_t>(shape[0])},
          static_cast<s64*>(out), job->size(),
          [&](const void* own, void* sums, Extent size) { job->add_up(wide, own, sums, size); });
    };
    const core::CustomOp op{.name = "MPI_Allreduce",
                            .serial = ops::next_custom_serial(),
                            .run = run,
                            .is_collective = true};
    const Value total =
        ops::custom(std::make_shared<core::CustomOp>(op), wide, joined.shape(), {&joined, 1});
    for (Extent start = 0; Value* value : bucket.values) {
      const Value own =
          ops::reshape(ops::slice(total, 0, start, start + value->size()), value->shape());
      start += value->size();
      *value = ops::cast(wide == DType::s64 ? own : ops::divide(own, size()), value->dtype());
    }
  }

  std::shared_ptr<Channel> channel_;
  bool owns_mpi_, told_ = false, diverged_ = false;
};

/// The job that lives, or else the channel of the last one, which the others may not have left yet.
struct Latest {
  Latest() = default;
  Latest(const Latest&) = delete;
  Latest& operator=(const Latest&) = delete;
  // If this code is unloaded, MPI must not call it back.
  ~Latest() {
    if (job.expired()) core::attempt({}, [&] { close(); });
  }

  void close() const {
    if (const auto left = channel.lock()) left->close();
  }

  std::weak_ptr<Ranks> job;
  std::weak_ptr<Channel> channel;
};
}  // namespace

std::shared_ptr<Ranks> Ranks::join() {
  static std::mutex mutex;
  static Latest latest;
  const std::scoped_lock lock{mutex};
  int started = 0, level = 0;
  check_mpi(MPI_Initialized(&started), "MPI_Initialized");
  if (started == 0)
    check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level), "MPI_Init_thread");
  check_may_call_mpi();
  if (std::shared_ptr<Ranks> living = latest.job.lock()) return living;
  latest.close();
  const std::shared_ptr<Channel> channel = Channel::open();
  const std::shared_ptr<Ranks> job = std::make_shared<Job>(channel, started == 0);
  latest.job = job;
  latest.channel = channel;
  return job;
}
}  // namespace onednnl::mpi
