/// What is reported of a mixture.
#pragma once

#include "filters/mixture/extension.hpp"
#include "filters/mixture/splitting.hpp"

namespace driftwell::mixture {

class Summary {
 public:
  Summary(const FilterSetup& setup, Terms& terms, const Extension& extension);

  void load(Params params);

  /// The moments and any quantiles of the model's state.
  void write_belief(const Components& components, double t, const double* u, const Sizes& sizes, const Report& report,
                    const Setting& setting);
  /// The outputs' moments, with those of any errors that are not normal.
  void write_prediction(const Components& components, const Observation& row, const Report& report,
                        const Setting& setting);

  /// The most mass that lies beyond any one bound, and beyond one that does not reflect.
  struct Outside {
    double any = 0, clamped = 0;
  };
  Outside outside(const Components& components, const Rule& rule, double t, const double* u);

  /// The model's states for those of the extension, one a row.
  Matrix folded(ConstMatrixRef points, double t, const double* u);

 private:
  /// Fits a map across a copy of the components, split to that tolerance. The fits are left in `fits_`.
  const std::vector<double>& resolve(PointMap& map, std::span<const double> periods, std::span<const double> floors,
                                     const Components& components, double t, const double* u, const Setting& setting,
                                     double tol);
  /// Whether each bound of the extension's state k reflects.
  std::array<bool, 2> reflects(const Components& components, Index k, double t, const double* u);

  std::shared_ptr<const System> model_;
  /// The model's number for each of the extension's states, and the other way round.
  std::vector<Index> order_, places_;
  PointMap fold_, outputs_;
  Components copy_;
  Table fits_;
};

}  // namespace driftwell::mixture
