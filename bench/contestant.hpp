// What our two workers share. Include this last: it imports.
#pragma once
#include <cstdlib>
#include <iostream>
#include <string_view>

#include "protocol.hpp"
//
#include "models/common.hpp"

template <class T>
std::vector<T> read_inputs(const std::string& path) {
  std::vector<T> inputs;
  examples::must(onednnl::load(inputs, path));
  return inputs;
}

/// Appends a result to `kept`, unless that is null.
template <class T>
void keep(const T& result, std::vector<float>* kept) {
  if (!kept) return;
  for (const float number : examples::must(result.to_vector())) kept->push_back(number);
}

/// Calls a compiled function. With $ONEDNNL_PROFILE, keeping its result also prints a profile.
template <class Function, class... Args>
void call(const Function& function, std::vector<float>* kept, Args&&... args) {
  keep(examples::must(function(args...)), kept);
  if (kept && std::getenv("ONEDNNL_PROFILE"))
    std::cerr << examples::must(function.profile(args...)).table();
}

/// A function of one tensor as a contestant.
template <class Input, class Function>
Contestant over(const Arguments& given, const Function& function) {
  return [function, inputs = read_inputs<Input>(given.inputs)](
             std::size_t i, std::vector<float>* kept) { call(function, kept, inputs.at(i)); };
}

/// A function of token ids and a mask of ones as a contestant.
template <class Mask, class Function>
Contestant over_tokens(const Arguments& given, const Function& function) {
  return [function, ids = read_inputs<onednnl::Tensor<onednnl::s64, 2>>(given.inputs)](
             std::size_t i, std::vector<float>* kept) {
    call(function, kept, ids.at(i), Mask::ones(ids.at(i).shape()));
  };
}

/// `rounding` lets products with int8 and int4 weights round their inputs, as the peers do.
/// $ONEDNNL_WAY may be "graph" or "measured", and the latter keeps its times in $ONEDNNL_CHOICES.
inline onednnl::CompileOptions options_of(
    const Arguments& given,
    onednnl::AccumulationMode rounding = onednnl::AccumulationMode::relaxed) {
  const auto mode =
      given.precision.starts_with("int") ? rounding : onednnl::AccumulationMode::strict;
  const std::string_view way = std::getenv("ONEDNNL_WAY") ? std::getenv("ONEDNNL_WAY") : "";
  const char* choices = std::getenv("ONEDNNL_CHOICES");
  return {.engine = examples::must(onednnl::Engine::create({.threads = given.threads})),
          .precision = examples::precisions.at(given.precision),
          .attributes = {mode},
          .route = way == "graph" ? onednnl::Route::graph : onednnl::Route::fastest,
          .measure_kernels = way == "measured",
          .timings_file = way == "measured" && choices ? choices : ""};
}
