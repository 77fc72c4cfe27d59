// Calibration for static int8.
module;
#include <functional>
#include <memory>
#include <tuple>
#include <type_traits>
export module onednnl:calibration;
import onednnl.core;
import onednnl.ops;
import onednnl.runtime;
import :call;
import :error;
import :model;

export namespace onednnl {
using onednnl::Precision;

/// The ranges of the inputs that a model's weights have met. It serves every function that uses
/// those very weights, at any shape. A default one is none.
class Calibration {
  friend detail::Access;
  std::shared_ptr<const ops::Ranges> value_;
};

/// Runs `model` eagerly on each of a range of samples: an argument, or a tuple of arguments. They
/// should be like the real inputs, for whatever lies outside their ranges will be clipped.
template <class Model, class Samples>
Result<Calibration> calibrate(const Model& model, const Samples& samples,
                              Where where = Where::current()) {
  return detail::attempt("calibrate", where, [&] {
    const auto ranges = std::make_shared<ops::Ranges>();
    const ops::Observer observer{*ranges};
    const auto run = [&](const auto&... args) {
      const auto result = detail::unwrapped(std::invoke(model, args...));
      runtime::check_tensors(detail::walker_over(result));
    };
    for (const auto& sample : samples) {
      if constexpr (detail::is_a<std::remove_cvref_t<decltype(sample)>, std::tuple>)
        std::apply(run, sample);
      else
        run(sample);
    }
    core::check(!ranges->empty(), Errc::invalid_arguments,
                "no sample met a convolution or matrix product of 8 channels or more");
    Calibration calibration;
    detail::Access::value(calibration) = ranges;
    return calibration;
  });
}
}  // namespace onednnl
