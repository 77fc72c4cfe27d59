// The collectives behind `mpi::World`. Faults are thrown.
module;
#include <memory>
export module onednnl.mpi.ranks;
import onednnl.core;

export namespace onednnl::mpi {
class Ranks {
 public:
  static std::shared_ptr<Ranks> join();
  virtual ~Ranks() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual void broadcast(core::Walk model) = 0;
  /// Puts a failure in the tensors.
  virtual void average(const core::Site& site, core::Walk tensors) noexcept = 0;
  /// Throws the failure of the first rank that has one. `is_step` says that where it succeeded, the
  /// call has changed the model.
  virtual void agree(const Error* failure, bool is_step) = 0;
};
}  // namespace onednnl::mpi
