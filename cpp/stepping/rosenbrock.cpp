#include "stepping/rosenbrock.hpp"

namespace driftwell {
namespace {

constexpr int kRodasStages = 6;
constexpr double kGamma = 0.25;
using StageWeights = std::array<double, kRodasStages - 1>;

// clang-format off
constexpr StageWeights kPoints[] = {
    {},
    {1.544},
    {0.9466785280815826, 0.2557011698983284},
    {3.314825187068521, 2.896124015972201, 0.9986419139977817},
    {1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895}};
constexpr StageWeights kCouplings[] = {
    {},
    {-5.6688},
    {-2.430093356833875, -0.2063599157091915},
    {-0.1073529058151375, -9.594562251023355, -20.47028614809616},
    {7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616},
    {8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054}};
constexpr double kTimeWeights[kRodasStages] = {0.25, -0.1043, 0.1035, -0.0362};
/// The dense output is (1 - s) x + s (next + (1 - s) (first + s second)).
constexpr StageWeights kDense[] = {
    {10.12623508344586, -7.487995877610167, -34.80091861555747, -7.992771707568823, 1.025137723295662},
    {-0.6762803392801253, 6.087714651680015, 16.43084320892478, 24.76722511418386, -6.594389125716872}};
// clang-format on

}  // namespace

std::optional<RosenbrockStep> rosenbrock_step(const Exprs& x, Expr h,
                                              const std::function<Exprs(const Exprs&, int)>& drift,
                                              const Exprs& change) {
  Graph& graph = *h.graph;
  const std::vector<Gradient> jacobian = sparse_jacobian(drift(x, 0), x);
  const Expr per_step = 1.0 / h;
  const std::optional<SparseLu> factors = SparseLu::of(jacobian, 1 / kGamma * per_step);
  if (!factors) return {};
  std::vector<Exprs> stages;
  const auto sum = [&](const StageWeights& weights) {
    Exprs total(x.size(), graph.zero());
    for (std::size_t k = 0; k < std::min(stages.size(), weights.size()); ++k) total = total + weights[k] * stages[k];
    return total;
  };
  Exprs moved;
  for (int stage = 0; stage < kRodasStages; ++stage) {
    // The last stage starts from the embedded solution, so it is the error estimate.
    moved = stage + 1 < kRodasStages ? sum(kPoints[stage]) : moved + stages.back();
    const Exprs slope = drift(x + moved, std::min(stage, kRodasStages - 2));
    stages.push_back(factors->solve(slope + per_step * sum(kCouplings[stage]) + (kTimeWeights[stage] * h) * change));
  }
  moved = moved + stages.back();
  Expr rate = graph.zero();
  for (const Expr own : rates_of(jacobian, graph)) rate = max(rate, own);
  const Exprs bend = sum(kDense[0]);
  return RosenbrockStep{x + moved, stages.back(), moved + bend, moved - bend - sum(kDense[1]), rate};
}

}  // namespace driftwell
