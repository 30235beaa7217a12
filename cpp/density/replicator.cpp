#include "density/replicator.hpp"

#include "density/grid.hpp"
#include "stepping/integrate.hpp"
#include "stepping/runge_kutta.hpp"

namespace driftwell::density {

void replicate(const Game& game, const double* start, const std::vector<double>& times, double tol, double* shares,
               double* log_growth, Monitor& monitor) {
  const Index n = game.payoff.rows();
  // Without mutation the state is the shares' logs, so a share can fall below the smallest double and come back.
  const bool in_logs = game.inheritance.size() + game.rates.size() == 0;
  Team team(1, monitor);
  Pacer pacer(monitor);
  Workspace work(round_up(n + 1, kLanes));
  Buffer state(work.size);
  for (Index i = 0; i < n; ++i) state[i] = in_logs ? std::log(start[i]) : start[i];

  Vector x(n), fitness(n);
  const auto read = [&](const double* y) {
    const double top = in_logs ? *std::max_element(y, y + n) : 0;
    for (Index i = 0; i < n; ++i) x[i] = in_logs ? std::exp(y[i] - top) : y[i];
    x /= x.sum();
  };
  const Rate rate = [&](double, const double* y, double* out) {
    read(y);
    fitness.noalias() = game.payoff * x;
    const double mean = out[n] = fitness.dot(x);
    VectorMap change(out, n);
    change = (game.inheritance.size() ? 0.0 : 1.0) * fitness.array() - mean;
    if (!in_logs) change.array() *= x.array();
    if (game.inheritance.size()) change.noalias() += game.inheritance.transpose() * fitness.cwiseProduct(x);
    if (game.rates.size()) change.noalias() += game.rates.transpose() * x;
  };

  Budget budget{tol, times.back() - times.front()};
  const auto attempt = [&](const Step& step) {
    const int order = runge_kutta_step<kDormandPrince>(team, rate, step.from, step.h, state.data(), work);
    pacer.tick(double(5 * n * n + 300));
    double error = 0;
    for (Index i = 0; i < n; ++i) {
      const double y = work[0][i], slip = std::abs(work[1][i]);
      if (in_logs && state[i] == -kInfinity) continue;
      // A share that mutation is only now creating has no relative accuracy to keep.
      const double size = in_logs ? 1 : state[i] > 0 ? std::max({state[i], std::abs(y), kNegligible}) : 1e-30;
      error = std::isfinite(y) ? std::max(error, slip / size) : kInfinity;
    }
    return StepError<double>{error / std::max(budget.allowed(step.h), 1e-14), double(order)};
  };
  const auto accept = [&](const Step& step) {
    state.swap(work[0]);
    for (Index i = 0; i < n && !in_logs; ++i) {
      if (state[i] < -1e-12) {
        throw NumericalError(step.from,
                             "a share turned negative, as a negative fitness means negative births. Add a "
                             "constant to payoff, or give mutation as rates, with rows that sum to 0.");
      }
      state[i] = std::max(state[i], 0.0);
    }
    ++budget.spent;
    pacer.tick(0, step.h / budget.span);
  };

  Controller<double> controller{.proposal = 1 / (game.payoff.cwiseAbs().maxCoeff() + game.rates.cwiseAbs().sum())};
  for (std::size_t row = 0; row < times.size(); ++row) {
    if (row > 0) integrate(controller, times[row - 1], times[row], {}, attempt, accept);
    read(state.data());
    VectorMap(shares + row * n, n) = x;
    log_growth[row] = state[n];
  }
}

}  // namespace driftwell::density
