// How these programs check a result. The first wrong one ends them.
#pragma once
#include <cmath>
#include <cstddef>
#include <cstdlib>
#include <iostream>
#include <source_location>
#include <string>
#include <utility>
#include <vector>
import onednnl;

using Line = std::source_location;
using Numbers = std::vector<double>;

inline void expect(bool holds, const std::string& what = "", Line line = Line::current()) {
  if (holds) return;
  std::cerr << line.file_name() << ':' << line.line() << ": broken " << what << '\n';
  std::exit(1);
}

template <class T>
T ok(onednnl::Result<T> result, Line line = Line::current()) {
  if (!result) expect(false, result.error().text(), line);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

template <onednnl::any_tensor T>
Numbers numbers(const T& tensor, Line line = Line::current()) {
  Numbers all;
  for (const auto element : ok(tensor.to_vector(), line)) all.push_back(element);
  return all;
}

template <onednnl::any_tensor T>
void is(const T& tensor, const Numbers& expected, double within = 1e-4,
        Line line = Line::current()) {
  const Numbers actual = numbers(tensor, line);
  expect(actual.size() == expected.size(), "size " + std::to_string(actual.size()), line);
  for (std::size_t i = 0; i < actual.size(); ++i)
    expect(std::abs(actual[i] - expected[i]) <= within, "value " + std::to_string(actual[i]), line);
}

template <onednnl::any_tensor T>
void has_shape(const T& tensor, const onednnl::Shape<T::rank>& shape, Line line = Line::current()) {
  expect(ok(tensor.checked(), line).shape() == shape, "shape", line);
}
