#pragma once

#include <deque>

#include "filters/gaussian/diffuse.hpp"
#include "filters/gaussian/sigma_points.hpp"

namespace driftwell {

/// What is left of a variable, relative to its whole spread, that can only be rounding.
inline constexpr double kRounding = 1e-13;

/// Rauch, Tung and Striebel's smoother on square roots, and backward sampling along the same links.
class GaussianSmoother {
 public:
  /// Links a belief to its image. Each has flat rows, or none. Returns the image's root, if there are none.
  Matrix link(const Belief& belief, const Image& image, const Matrix& flat, const Matrix& flat_image,
              bool has_exact_rows);
  /// State k of the last image was narrowed by that factor.
  void narrow(Index k, double factor) { pending_.back().gain.row(k) *= factor; }

  void drop_link() { pending_.pop_back(); }

  void end_row() { rows_.push_back(std::exchange(pending_, {})); }
  void forget_row() { rows_.pop_front(); }

  /// From the belief after the last row.
  void smooth(Belief belief, Matrix flat, const System& system, const Sizes& sizes, std::span<const Report> reports,
              Pacer& pacer);

  /// The same for a belief with no flat rows, as that of each row.
  std::vector<Belief> smoothed(const Belief& last, Pacer& pacer);

 private:
  /// The state before a prediction, given the state after it: before + gain' (state - after), with the root `rest`.
  struct Link {
    Vector before, after;
    Matrix gain, rest, flat;
  };

  void step_back(const Link& link, Belief& belief, Pacer& pacer);
  void draw(const Belief& belief, const Matrix& flat, const System& system, const Sizes& sizes,
            std::span<const Report> reports, Pacer& pacer) const;

  /// The links into each row, and those since the last.
  std::deque<std::vector<Link>> rows_;
  std::vector<Link> pending_;
  Triangulariser triangulariser_;
  Vector surprise_;
  Matrix carried_;
};

}  // namespace driftwell
