// Data-parallel training: each process that `mpirun` starts has the whole model and a part of each
// batch.
module;
#include <filesystem>
#include <memory>
#include <source_location>
#include <utility>
export module onednnl.mpi;
export import onednnl;
import onednnl.core;
import onednnl.mpi.ranks;

export namespace onednnl::mpi {
/// The processes of one job. All of them must make the same calls on it, in the same order and from
/// one thread at a time. When the last copy in a process goes, or MPI ends there, the others' calls
/// fail, and never wait.
class World {
  using Where = std::source_location;
  using Untyped = detail::Extension;

 public:
  /// Without `mpirun`, the job is this process alone.
  static Result<World> join(Where where = Where::current()) {
    return Untyped::attempt("join", where, [] { return World{Ranks::join()}; });
  }
  // Moving copies, so that no world is ever empty.
  World(const World&) = default;
  World& operator=(const World&) = default;

  /// This process's number, from 0.
  int rank() const { return ranks_->rank(); }
  /// How many processes there are.
  int size() const { return ranks_->size(); }

  /// Gives a model or a tensor the values that it has on rank 0. The shapes must agree. Settings
  /// follow as in `load`.
  template <model_field Model>
  Result<void> share(Model& model, Where where = Where::current()) const {
    return Untyped::attempt("share", where, [&] { ranks_->broadcast(Untyped::walk(model)); });
  }
  /// The same, and leaves each rank's sampler its own part of every batch.
  template <class Model>
  Result<void> share(TrainState<Model>& state, Where where = Where::current()) const {
    TrainState<Model> shared = state;
    if (auto done = share<TrainState<Model>>(shared, where); !done) return done;
    if (auto done = shared.sampler.shard(rank(), size(), where); !done) return done;
    state = std::move(shared);
    return {};
  }

  /// The mean over the ranks of each tensor, such as of a loss and its gradient. That of integers
  /// must be whole. It works inside compiled functions. A failure is carried by every tensor of the
  /// result.
  template <model_field Tensors>
  Tensors average(Tensors tensors, Where where = Where::current()) const {
    ranks_->average({"average", where}, Untyped::walk(tensors));
    return tensors;
  }

  /// The result of a step if it succeeded on every rank, and else the error of the first on which
  /// it failed. That rank's failure also ends the others' `average`, so that all skip the step.
  template <class T>
  Result<T> agree(Result<T> result, Where where = Where::current()) const {
    const auto all = Untyped::attempt(
        "agree", where, [&] { ranks_->agree(result ? nullptr : &result.error(), true); });
    if (!all) return Failure{all.error()};
    return result;
  }

  /// Rank 0 saves, and every rank learns how that went.
  template <class Saved>
  Result<void> save(const Saved& saved, const std::filesystem::path& path,
                    const SaveOptions& options = {}, Where where = Where::current()) const {
    const Result<void> own =
        rank() == 0 ? onednnl::save(saved, path, options, where) : Result<void>{};
    return Untyped::attempt("save", where,
                            [&] { ranks_->agree(own ? nullptr : &own.error(), false); });
  }

 private:
  explicit World(std::shared_ptr<Ranks> ranks) : ranks_(std::move(ranks)) {}
  std::shared_ptr<Ranks> ranks_;
};
}  // namespace onednnl::mpi
