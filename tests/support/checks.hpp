// Assertions that the tests share. Include this last: it imports onednnl, and under g++ no standard
// header may follow an import.
#pragma once
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstddef>
#include <cstdlib>
#include <initializer_list>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

import onednnl;

namespace checks {
using namespace onednnl;

/// The value of a result that must not have failed.
template <class T>
T ok(Result<T> result, std::source_location where = std::source_location::current()) {
  if (!result) FAIL("line " << where.line() << ": " << result.error().text());
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

/// One of tests/data, or in a bundle, of the folder that ONEDNNL_DATA names.
inline std::string data_file(const char* name) {
  const char* folder = std::getenv("ONEDNNL_DATA");
  return std::string{folder ? folder : ONEDNNL_SOURCE_DIR "/tests/data"} + '/' + name;
}

template <class D, int Rank>
Tensor<D, Rank> make(std::initializer_list<D> values, const Shape<Rank>& shape) {
  return ok(Tensor<D, Rank>::from(values, shape));
}

template <any_tensor T>
std::vector<double> values(const T& tensor) {
  const auto elements = ok(tensor.to_vector());
  std::vector<double> out;
  for (const auto element : elements) out.push_back(static_cast<double>(element));
  return out;
}
template <any_tensor T>
std::vector<double> values(const Result<T>& tensor) {
  return values(ok(tensor));
}

/// Each element is within `tolerance * (1 + |expected|)`. NaN equals NaN.
inline void check_near(const std::vector<double>& actual, const std::vector<double>& expected,
                       double tolerance = 1e-5,
                       std::source_location where = std::source_location::current()) {
  INFO("line " << where.line());
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double a = actual[i], e = expected[i];
    const bool same = a == e || (std::isnan(a) && std::isnan(e));
    if (same || (std::isfinite(e) && std::abs(a - e) <= tolerance * (1 + std::abs(e)))) continue;
    FAIL_CHECK("element " << i << " is " << a << " and should be " << e);
    return;
  }
}

/// The result failed with this code, and its message holds each of `words`.
template <class T>
void check_error(const Result<T>& result, Errc code, std::initializer_list<std::string_view> words,
                 std::source_location where = std::source_location::current()) {
  INFO("line " << where.line());
  REQUIRE(!result.has_value());
  const std::string& message = result.error().message;
  INFO(message);
  CHECK(static_cast<int>(result.error().code) == static_cast<int>(code));
  for (const std::string_view word : words) {
    INFO(word);
    CHECK(message.find(word) != std::string::npos);
  }
}
template <any_tensor T>
void check_error(const T& tensor, Errc code, std::initializer_list<std::string_view> words,
                 std::source_location where = std::source_location::current()) {
  check_error(tensor.checked(), code, words, where);
}
}  // namespace checks
