#include "paths/bias.hpp"

#include <algorithm>

#include "paths/white_plans.hpp"

namespace driftwell {
namespace {

using Column = Eigen::ArrayXd;

constexpr double kWigglesApart = 4;

Column column_of(const Sample& sample, Index time, Index entry) {
  Column values(sample.paths.size());
  for (Index path = 0; path < values.size(); ++path) values[path] = sample.at(path, time, entry);
  return values;
}

double deviation(const Column& values) {
  const Column centred = values - values.mean();
  const double size = centred.abs().maxCoeff();
  return size > 0 ? size * std::sqrt((centred / size).square().mean()) : 0;
}

}  // namespace

void Gaps::add(const Gaps& other) {
  excess = std::max(excess, other.excess);
  measured = std::max(measured, other.measured);
  error = std::max(error, other.error);
  lived = std::min(lived, other.lived);
}

std::vector<double> spreads_of(const Sample& sample, Index state) {
  std::vector<double> spreads;
  double low = kInfinity, high = -kInfinity, widest = 0;
  for (Index time = 0; time < sample.times; ++time) {
    const Column values = column_of(sample, time, state);
    spreads.push_back(deviation(values));
    low = std::min(low, values.mean());
    high = std::max(high, values.mean());
  }
  const double travel = high - low, size = std::max(std::abs(low), std::abs(high));
  for (double& spread : spreads) {
    widest = std::max(widest, spread);
    spread = std::max(spread, (widest > 1e-13 * size ? 1e-3 * widest + 1e-6 * travel : 1e-2 * travel) + 1e-10 * size);
  }
  return spreads;
}

Gaps gaps_of(const Sample& sample, const System& system, bool stops, GapLimits limits) {
  const Index dim = system.dim(), count = std::ssize(sample.paths), rows = WhitePlan::kCopies * dim;
  // Among so many gaps, some stray this many standard errors by chance, and further if those come from few paths.
  const double normal = 1 + std::sqrt(2 * std::log(double(2 * (dim + 1) * sample.times)));
  const double by_chance = normal * (1 + normal * normal / double(count));
  Gaps worst;
  const auto judge = [&](const Column& gaps, double recent) {
    const double gap = std::abs(gaps.mean()), error = deviation(gaps) / std::sqrt(double(count));
    if (!(gap + error + recent < kInfinity)) return worst.add({kInfinity, kInfinity, 0});
    const double measured = gap > by_chance * error ? gap : 0, unproven = (gap + 2 * error) / limits.gap;
    worst.add(
        {std::min(unproven, std::max(measured / limits.gap, std::pow(recent / limits.recent, 2))), measured, error});
  };
  std::vector<std::vector<double>> spreads;
  for (Index state = 0; state < dim; ++state) spreads.push_back(spreads_of(sample, state));
  for (Index time = 1; time < sample.times; ++time) {
    const Column weights[] = {1 - column_of(sample, time, rows), 1 - column_of(sample, time, rows + 2)};
    Column total = Column::Zero(count);
    double most_recent = 0;
    for (Index state = 0; state < dim; ++state) {
      const double spread = spreads[state][time];
      if (!(spread > 0)) continue;
      Column copies[WhitePlan::kCopies], squares[2];
      for (Index k = 0; k < WhitePlan::kCopies; ++k)
        copies[k] = column_of(sample, time, k * dim + state).max(system.lower[state]).min(system.upper[state]);
      const double centre = copies[0].mean();
      for (Column& copy : copies) copy = (copy - centre) / spread;
      for (const int k : {0, 1}) squares[k] = weights[k] * (copies[k] - (stops ? 0 : copies[k].mean())).square();
      double recent = (weights[0] * (copies[2] - copies[0]).abs()).mean();
      // Implicit copies do not share the motion that is too fast for them.
      if (const Index wiggle = rows + WhitePlan::kStopRows + state; wiggle < sample.stride)
        recent = std::max(recent - kWigglesApart * column_of(sample, time, wiggle).mean() / spread, 0.0);
      most_recent = std::max(most_recent, recent);
      judge(weights[1] * copies[1] - weights[0] * copies[0], recent);
      judge(squares[1] - squares[0], recent);
      total += (weights[1] * copies[1].square() - weights[0] * copies[0].square()) / double(dim);
    }
    // A sum may show what no state does, as the length of a rotating vector does once the copies' phases have parted.
    judge(total, most_recent);
    if (!stops) continue;
    const Column lived = column_of(sample, time, rows + 1);
    const double share = weights[0].mean();
    judge((weights[1] - weights[0]) / std::sqrt(std::max(share * (1 - share), 0.01)), most_recent);
    if (lived.mean() > 0)
      judge((column_of(sample, time, rows + 3) - lived) / std::max(deviation(lived), 0.1 * lived.mean()), most_recent);
    worst.lived = lived.mean();
  }
  return worst;
}

}  // namespace driftwell
