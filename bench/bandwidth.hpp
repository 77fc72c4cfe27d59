// Measures how fast memory can be read.
#pragma once
#include <cstdint>
#include <cstdlib>
#include <memory>

/// A block on huge pages, of which each thread sums its share with the widest loads there are.
class ReadProbe {
 public:
  ReadProbe(std::int64_t bytes, int threads);
  float read() const;

 private:
  std::int64_t count_;
  int threads_;
  std::unique_ptr<float[], decltype(&std::free)> data_;
};
