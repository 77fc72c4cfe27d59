#include "training/idx.hpp"

#include <zlib.h>

#include <algorithm>
#include <memory>
#include <stdexcept>

namespace training {
Bytes read_idx(const std::filesystem::path& folder, const std::string& name, int rank) {
  const std::filesystem::path path =
      is_regular_file(folder / name) ? folder / name : folder / (name + ".gz");
  const auto refuse = [&](const std::string& problem) {
    throw std::runtime_error{path.string() + " " + problem};
  };
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file{gzopen(path.c_str(), "rb"), gzclose};
  if (!file) refuse("cannot be opened, with or without its .gz");
  const auto read = [&](std::uint8_t* to, int count) {
    if (gzread(file.get(), to, count) != count) refuse("is cut short or damaged");
  };

  std::uint8_t word[4];
  read(word, 4);
  if (word[0] != 0 || word[1] != 0 || word[2] != 8 || word[3] != rank)
    refuse("is no IDX file of bytes with " + std::to_string(rank) + " axes");
  Bytes bytes;
  std::int64_t size = 1;
  for (int axis = 0; axis < rank; ++axis) {
    read(word, 4);
    bytes.shape.push_back(std::int64_t{word[0]} << 24 | word[1] << 16 | word[2] << 8 | word[3]);
    size *= bytes.shape.back();
    if (size == 0 || size >= std::int64_t{1} << 31) refuse("is empty, or larger than 2 GiB");
  }
  // A piece at a time, so that a wrong header costs no memory.
  for (std::int64_t done = 0; done < size; done = std::ssize(bytes.values)) {
    bytes.values.resize(std::min(size, done + (1 << 20)));
    read(bytes.values.data() + done, static_cast<int>(std::ssize(bytes.values) - done));
  }
  if (gzread(file.get(), word, 1) != 0) refuse("is damaged, or longer than its header says");
  return bytes;
}
}  // namespace training
