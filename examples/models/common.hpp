// What the models share. It imports onednnl, and under g++ no new standard header may follow an
// import: so it includes all that any model needs, and a program includes the models last.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <numbers>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "models/config.hpp"

import onednnl;

namespace models {
using namespace onednnl;

/// The examples stop at their first error.
template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error{result.error().message};
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

/// A language model's state: a cache for each layer, and where the next token goes in them.
using Cache = std::vector<nn::KeyValueCache<f32>>;
using Position = Tensor<s64, 0>;

inline Cache make_cache(std::size_t layers, const Shape<4>& shape) {
  Cache cache;
  while (cache.size() < layers) cache.push_back(nn::KeyValueCache<f32>::zeros(shape));
  return cache;
}

/// The values of `--precision`.
inline const std::map<std::string, Precision> precisions{{"f32", Precision::f32},
                                                         {"bf16", Precision::bf16},
                                                         {"int8", Precision::int8},
                                                         {"int4", Precision::int4},
                                                         {"static-int8", Precision::static_int8}};
}  // namespace models
