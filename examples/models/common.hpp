// What the examples share. It imports onednnl, and under g++ no new standard header may follow an
// import: so it includes all that any model needs, and a program includes the models last.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <numbers>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

import onednnl.models;
import onednnl.text.core;

namespace examples {
using namespace onednnl;
using models::activate;
using models::Activation;
// The examples' own models borrow the library's reader of settings, which is no public interface.
using models::inner::read_activation;
using text::inner::Config;

/// The examples stop at their first error.
template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error{result.error().message};
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

/// `name` if there is such a folder or file, and else the place where `./dev` keeps the Hugging
/// Face model of that name.
inline std::filesystem::path find_model(const std::string& name) {
  if (std::filesystem::exists(name)) return name;
  const char* store = std::getenv("ONEDNNL_MODELS");
  if (store && std::filesystem::is_directory(std::filesystem::path{store} / name))
    return std::filesystem::path{store} / name;
  throw std::runtime_error{
      name + " is neither a folder, a file nor a model that `./dev example` has fetched"};
}

/// Loads the weights, and deals with the keys that any config.json may have. The model's own
/// `read` deals with the rest, and ends with `config.finish()`.
template <class Model>
void load_pretrained(Model& model, const std::filesystem::path& folder, const Config& config,
                     const std::vector<std::string>& unused_weights = {}) {
  text::inner::Origin{folder, false, config}.settle_common();
  must(load(model, folder, {.convert = true, .ignore = unused_weights}));
}

/// The values of `--precision`.
inline const std::map<std::string, Precision> precisions{{"f32", Precision::f32},
                                                         {"bf16", Precision::bf16},
                                                         {"int8", Precision::int8},
                                                         {"int4", Precision::int4},
                                                         {"static-int8", Precision::static_int8}};
}  // namespace examples
