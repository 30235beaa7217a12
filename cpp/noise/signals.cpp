#include "noise/signals.hpp"

#include <algorithm>

namespace driftwell {

Index NoiseSources::rows() const {
  Index rows = 0;
  for (const Term& term : terms) rows = std::max(rows, term.first + term.count);
  return rows;
}

double NoiseSources::cost(double span, double steps) const {
  double total = 0;
  for (const auto& [source, first, count, stream] : terms) {
    const double cells = std::isfinite(source->cell()) ? span / source->cell() : steps;
    total += double(count) * (source->cost() * cells + 5 * steps);
  }
  return total;
}

Index NoiseSources::memory() const {
  Index numbers = 0;
  for (const Term& term : terms) numbers += term.count * term.source->memory();
  return numbers;
}

Index NoiseSources::narrowed(Index width) const {
  return std::clamp((Index(1) << 20) / (1 + memory()) / kLanes * kLanes, kLanes, width);
}

Signals::Signals(const NoiseSources& sources, Index width)
    : sources_(sources), width_(width), size_(sources.rows() * width) {
  for (const NoiseSources::Term& term : sources.terms) processes_.push_back(term.source->make(term.count, width));
}

void Signals::restart(StreamKey key, std::span<const std::uint64_t> paths, double time, double* values) {
  for (std::size_t k = 0; k < processes_.size(); ++k) {
    processes_[k]->restart(key.shifted(sources_.terms[k].stream * 0x9e3779b97f4a7c15), paths);
  }
  advance(time, 0, nullptr, values);
}

void Signals::advance(double time, double h, double* means, double* values) {
  std::fill_n(values, size_, 0.0);
  if (means) std::fill_n(means, size_, 0.0);
  for (std::size_t k = 0; k < processes_.size(); ++k) {
    const Index at = sources_.terms[k].first * width_;
    processes_[k]->advance(time, h, means ? means + at : nullptr, values + at);
  }
}

}  // namespace driftwell
