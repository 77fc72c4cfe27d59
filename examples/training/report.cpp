#include "training/report.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <indicators/progress_bar.hpp>
#include <iostream>
#include <stdexcept>

namespace training {
void show_progress(std::int64_t done, std::int64_t total, const std::string& note) {
  if (isatty(STDERR_FILENO) == 0) return;
  namespace option = indicators::option;
  indicators::ProgressBar bar{option::BarWidth{30}, option::MaxProgress{total},
                              option::ShowPercentage{true}, option::PostfixText{note},
                              option::Stream{std::cerr}};
  bar.set_progress(done);
}

void write_curve(const std::filesystem::path& file, const std::vector<double>& losses,
                 std::int64_t spacing) {
  constexpr double left = 60, top = 20, width = 560, height = 320;
  double highest = 1e-6;
  for (const double loss : losses) highest = std::max(highest, loss);
  const auto count = static_cast<double>(std::max<std::size_t>(losses.size(), 1));
  const std::filesystem::path partial = file.string() + ".partial";
  std::ofstream svg{partial};
  svg.precision(4);
  const auto label = [&](double x, double y, const char* anchor, const auto& text) {
    svg << "<text x='" << x << "' y='" << y << "' text-anchor='" << anchor << "'>" << text
        << "</text>\n";
  };
  svg << "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 650 390' font-family='sans-serif' "
         "font-size='12'>\n"
         "<title>Training loss</title><rect width='650' height='390' fill='white'/>\n";
  for (int i = 0; i <= 4; ++i) {
    const double y = top + height - height * i / 4;
    svg << "<path d='M" << left << ' ' << y << 'h' << width << "' stroke='#ddd'/>\n";
    label(left - 6, y + 4, "end", highest * i / 4);
    label(left + width * i / 4, top + height + 18, "middle", std::ssize(losses) * spacing * i / 4);
  }
  label(left + width / 2, top + height + 40, "middle", "Training loss by step");
  svg << "<polyline fill='none' stroke='#c2410c' stroke-width='1.5' points='";
  for (double i = 1; const double loss : losses)
    svg << left + width * i++ / count << ',' << top + height - height * loss / highest << ' ';
  svg << "'/>\n</svg>\n";
  svg.close();
  if (svg) return rename(partial, file);
  remove(partial);
  throw std::runtime_error{"cannot write " + file.string()};
}
}  // namespace training
