// What a training run shows of itself.
#pragma once
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace training {
/// Redraws a progress bar on standard error, if that is a terminal.
void show_progress(std::int64_t done, std::int64_t total, const std::string& note);

/// Draws losses, which lie `spacing` steps apart, as an SVG. Throws if the file cannot be written.
void write_curve(const std::filesystem::path& file, const std::vector<double>& losses,
                 std::int64_t spacing);
}  // namespace training
