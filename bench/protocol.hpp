// A contestant's side of the protocol that contest.py describes.
#pragma once
#include <cstddef>
#include <functional>
#include <string>
#include <utility>
#include <vector>

struct Arguments {
  std::string kind, model, inputs, output;
  int threads;
  std::string precision;
};

/// Runs the input with this index, and appends the result to `kept` unless that is null.
using Contestant = std::function<void(std::size_t index, std::vector<float>* kept)>;

/// The index and the name in a key of the inputs, which is "INDEX" or "INDEX/NAME".
std::pair<std::size_t, std::string> split_key(const std::string& key);

/// The whole of a worker's `main`.
int serve(int argc, char** argv, const std::function<Contestant(const Arguments&)>& make);
