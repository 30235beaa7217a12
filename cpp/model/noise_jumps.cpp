#include "model/noise_jumps.hpp"

#include "core/errors.hpp"
#include "tape/kinks.hpp"
#include "tape/machine.hpp"

namespace driftwell {
namespace {

constexpr double kSeeds[] = {0.37, -1.6, 41};
constexpr int kNewtonSteps = 40;
/// Distances from the surface, beside the state's size. From one to the other, even a tenth root falls by half.
constexpr double kNear = 1e-7, kNearer = 1e-12;

}  // namespace

bool noise_may_jump(Terms& terms) {
  if (terms.is_additive()) return false;
  Exprs jumps;
  for (const NodeId id : terms.graph.needed_by(SparseEntries(terms.diffusion(terms.x, terms.t)).values)) {
    if (may_jump(terms.graph.at(id))) jumps.push_back(terms.graph.at(id));
  }
  return !jumps.empty() && dependence(jumps, terms.x) != Dependence::none;
}

NoiseJumps::NoiseJumps(const System& system) : lower_(system.lower), upper_(system.upper) {
  Terms terms(system);
  if (terms.is_additive()) return;
  const SparseEntries diffusion(terms.diffusion(terms.x, terms.t));
  Exprs levels = noise_may_jump(terms) ? switches(diffusion.values) : Exprs{};
  // Smooth operations can jump too: x / |x| and arctan(1 / x) where a divisor is zero, and an angle at its cut.
  for (const NodeId id : terms.graph.needed_by(diffusion.values)) {
    const auto [op, in] = terms.graph.nodes[id];
    if (op == Op::divide || op == Op::arctan2) levels.push_back(terms.graph.at(in[op == Op::divide]));
  }
  if (dependence(levels, terms.x) == Dependence::none) return;
  const SparseEntries slopes(sparse_jacobian(levels, terms.x));
  tape_.emplace(terms.function(join({levels, slopes.values, diffusion.values})));
  switches_ = std::ssize(levels);
  noises_ = terms.noises();
  slopes_ = slopes.places;
  entries_ = diffusion.places;
}

std::optional<Vector> NoiseJumps::find(double time, std::span<const double> inputs, std::span<const double> swept,
                                       Params params) const {
  if (!tape_) return {};
  const Index dim = std::ssize(lower_);
  const ConstVectorMap lower(lower_.data(), dim), upper(upper_.data(), dim);
  Machine machine(*tape_, 1);
  expect(std::ssize(inputs) == machine.count(Arg::inputs) && std::ssize(swept) == machine.count(Arg::swept),
         "a value for each argument");
  machine.load(params);
  machine.set(Arg::time, time);
  machine.set(Arg::inputs, inputs.data());
  machine.set(Arg::swept, swept.data());
  const double *const slopes = machine.result(switches_), *const entries = slopes + slopes_.size();
  const auto evaluate = [&](const Vector& state) {
    machine.set(Arg::state, Vector(state.cwiseMax(lower).cwiseMin(upper)).data());
    machine.run();
  };
  // The change in each noise's column across the surface, times the least that this noise moves across it.
  const auto jump = [&](const Vector& state, const Vector& offset) {
    Eigen::ArrayXXd across = Eigen::ArrayXXd::Zero(noises_, 2), values(entries_.size(), 2);
    for (const int side : {0, 1}) {
      const Vector point = state + (2 * side - 1) * offset;
      if ((point.array() < lower.array() || point.array() > upper.array()).any()) return 0.0;
      evaluate(point);
      for (std::size_t e = 0; e < entries_.size(); ++e)
        across(entries_[e].second, side) += (values(e, side) = entries[e]) * offset[entries_[e].first] / offset.norm();
    }
    double total = 0;
    for (std::size_t e = 0; e < entries_.size(); ++e) {
      const double change = std::abs(values(e, 1) - values(e, 0));
      if (change > kNear * values.row(e).abs().maxCoeff())
        total += change * across.row(entries_[e].second).abs().minCoeff();
    }
    return total;
  };

  for (Index k = 0; k < switches_; ++k) {
    for (const double seed : kSeeds) {
      Vector state = seed * Vector::LinSpaced(dim, 1.3, 1), normal(dim);
      for (int step = 0; step < kNewtonSteps; ++step) {
        state = state.cwiseMax(lower).cwiseMin(upper);
        evaluate(state);
        const double level = *machine.result(k);
        if (level != 0 || step == 0) {
          normal.setZero();
          for (std::size_t e = 0; e < slopes_.size(); ++e) {
            if (slopes_[e].first == k) normal[slopes_[e].second] = slopes[e];
          }
        }
        const double distance = level / normal.norm();
        normal.normalize();
        if (!std::isfinite(distance)) break;
        state -= distance * normal;
        const double size = normal.cwiseAbs().dot(state.cwiseAbs()) + 1e-30;
        if (std::abs(distance) > 0.01 * kNearer * size) continue;
        // Nearer to the surface, the change falls if it is continuous, and grows at a pole.
        const double ratio = jump(state, kNearer * size * normal) / jump(state, kNear * size * normal);
        if (ratio > 0.5 && ratio < 2) return state;
        break;
      }
    }
  }
  return {};
}

}  // namespace driftwell
