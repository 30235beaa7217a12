#include "noise/piecewise.hpp"

#include <algorithm>

namespace driftwell {
namespace {

/// A polynomial is used this many cells beyond its own, so that a time that rounds past an edge makes no tiny step.
constexpr double kOverhang = 1e-6;

}  // namespace

Piecewise::Piecewise(double origin, double cell, Index terms, Index components, Index width)
    : origin_(origin),
      cell_(cell),
      terms_(terms),
      components_(components),
      width_(width),
      coefficients_(components * terms * width + kLanes) {}

void Piecewise::restart(StreamKey key, std::span<const std::uint64_t> paths) {
  number_ = std::numeric_limits<std::int64_t>::min() / 2;
  end_ = -kInfinity;
  begin(key, paths);
}

double Piecewise::enter(double time, double limit) {
  const double overhang = kOverhang * cell_;
  if (time >= end_ - overhang && limit > end_ + overhang) {
    number_ = std::max(number_, std::int64_t(std::floor((time - origin_) / cell_)) - 1);
    do {
      ++number_;
      start_ = origin_ + double(number_) * cell_;
      end_ = origin_ + double(number_ + 1) * cell_;
    } while (time >= end_ - overhang);
    fill(number_, coefficients_.data());
  }
  return limit <= end_ + overhang ? limit : end_;
}

void Piecewise::advance(double time, double h, double* means, double* values) {
  const double last = time + h;
  for (double from = means ? time : last;;) {
    const double to = enter(from, last);
    if (means) add_mean(from, to, last > time ? (to - from) / (last - time) : 1, means);
    if ((from = to) == last) break;
  }
  add_mean(last, last, 1, values);
}

// The mean of s^k from a to b is the mean of the products a^i b^(k-i), which has no cancellation however short the
// step.
void Piecewise::add_mean(double from, double to, double share, double* rows) const {
  const double a = position(from), b = position(to);
  double power = share, sum = 0;
  for (Index k = 0; k < terms_; ++k, power *= a) {
    sum = sum * b + power;
    const double weight = sum / double(k + 1);
    for (Index c = 0; c < components_; ++c) add_row(rows + c * width_, weight, coefficients(c) + k * width_, width_);
  }
}

}  // namespace driftwell
