#include "density/runge_kutta.hpp"

#include "core/errors.hpp"
#include "model/timeline.hpp"

namespace driftwell::density {

const Tableau kDormandPrince{7,
                             5,
                             {{1. / 5},
                              {3. / 40, 9. / 40},
                              {44. / 45, -56. / 15, 32. / 9},
                              {19372. / 6561, -25360. / 2187, 64448. / 6561, -212. / 729},
                              {9017. / 3168, -355. / 33, 46732. / 5247, 49. / 176, -5103. / 18656},
                              {35. / 384, 0, 500. / 1113, 125. / 192, -2187. / 6784, 11. / 84},
                              {35. / 384, 0, 500. / 1113, 125. / 192, -2187. / 6784, 11. / 84}},
                             {71. / 57600, 0, -71. / 16695, 71. / 1920, -17253. / 339200, 22. / 525, -1. / 40}};

const Tableau kShuOsher{3, 3, {{1}, {1. / 4, 1. / 4}, {1. / 6, 1. / 6, 2. / 3}}, {-1. / 3, -1. / 3, 2. / 3}};

void runge_kutta_step(Team& team, const Tableau& tableau, const Rate& rate, double t, double h, const double* y,
                      Workspace& work) {
  std::array<double*, 7> slopes{};
  for (int k = 0; k < tableau.stages; ++k) slopes[k] = work[2 + k].data();
  const auto combine = [&](double* out, const double* base, const double* weights, int count) {
    std::array<double, 7> scaled{};
    for (int k = 0; k < count; ++k) scaled[k] = h * weights[k];
    for_batches(team, work.size, [=](Index i) {
      Batch sum = base ? load(base + i) : 0.0;
      for (int k = 0; k < count; ++k) sum = mul_add(scaled[k], load(slopes[k] + i), sum);
      store(out + i, sum);
    });
  };
  double* const point = work[0].data();
  rate(t, y, slopes[0]);
  for (int k = 1; k <= tableau.stages; ++k) {
    combine(point, y, tableau.a[k - 1], k);
    if (k < tableau.stages) rate(t + h * tableau.node(k), point, slopes[k]);
  }
  combine(work[1].data(), nullptr, tableau.error, tableau.stages);
}

double Clock::next_step(double t, double longest) {
  const double left = end_ - t;
  if (stall_.has_stalled(t, end_)) {
    throw NumericalError(t, "the density needs over 1e10 more steps, of " + to_text(stall_.pace()) +
                                " each. Check the units of the rates, or end the grid before they are so large. If "
                                "they last only briefly, add the end of that spell to the times.");
  }
  // Such as the gap between the two sides of a switch.
  if (left <= 64 * kEpsilon * std::abs(end_) && longest >= left / 64) return left;
  if (!(t + longest > t))
    throw NumericalError(t, "the time step fell to nothing. Check the model for a singularity there.");
  return left / longest > kMostSteps ? longest : left / double(step_count(left, longest));
}

}  // namespace driftwell::density
