#include "noise/colour.hpp"

#include <algorithm>

namespace driftwell {

Index Palette::rows() const {
  Index rows = 0;
  for (const Term& term : terms) rows = std::max(rows, term.first + term.count);
  return rows;
}

double Palette::cost(double span, double steps) const {
  double total = 0;
  for (const auto& [source, first, count, stream] : terms) {
    const double cells = std::isfinite(source->cell()) ? span / source->cell() : steps;
    total += double(count) * (source->cost() * cells + 5 * steps);
  }
  return total;
}

Index Palette::memory() const {
  Index numbers = 0;
  for (const Term& term : terms) numbers += term.count * term.source->memory();
  return numbers;
}

Index Palette::narrowed(Index width) const {
  return std::clamp((Index(1) << 20) / (1 + memory()) / kLanes * kLanes, kLanes, width);
}

Colour::Colour(const Palette& palette, Index width) : palette_(palette), width_(width), size_(palette.rows() * width) {
  for (const Palette::Term& term : palette.terms) processes_.push_back(term.source->make(term.count, width));
}

void Colour::restart(std::uint64_t seed, std::span<const std::uint64_t> paths, double time, double* values) {
  for (std::size_t k = 0; k < processes_.size(); ++k) {
    processes_[k]->restart({seed + palette_.terms[k].stream * 0x9e3779b97f4a7c15, Purpose::coloured}, paths);
  }
  advance(time, 0, nullptr, values);
}

void Colour::advance(double time, double h, double* means, double* values) {
  std::fill_n(values, size_, 0.0);
  if (means) std::fill_n(means, size_, 0.0);
  for (std::size_t k = 0; k < processes_.size(); ++k) {
    const Index at = palette_.terms[k].first * width_;
    processes_[k]->advance(time, h, means ? means + at : nullptr, values + at);
  }
}

}  // namespace driftwell
