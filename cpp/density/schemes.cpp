/// The stepper's single steps.
#include <algorithm>

#include "core/errors.hpp"
#include "density/resolution.hpp"
#include "density/stepper.hpp"

namespace driftwell::density {

void Stepper::flow(Team& team, double t, const double* inputs, const double* state, Flux flux, double* out) {
  generator.update(team, t, inputs);
  generator.apply(team, state, flux, {out});
  for (std::size_t k = 0; k < intensities_.size(); ++k) {
    Reset& reset = resets[plan->intensities[k].first];
    intensities_[k].update(team, t, inputs);
    jumping_.assign(grid.size, 0.0);
    const ConstVectorMap intensity(intensities_[k].data(), grid.span), cells(state, grid.span);
    VectorMap moved(jumping_.data(), grid.size), rates(out, grid.size);
    if (flux == Flux::adjoint) {
      std::copy_n(state, grid.size, jumping_.begin());
      reset.pull_back(jumping_.data(), t, inputs, team.monitor());
      rates.head(grid.span) += intensity.cwiseProduct(moved.head(grid.span) - cells);
    } else {
      moved.head(grid.span) = intensity.cwiseProduct(cells);
      rates.head(grid.span) -= moved.head(grid.span);
      reset.apply(jumping_.data(), t, inputs, flux == Flux::monotone, team.monitor());
      rates += moved;
    }
  }
}

void Stepper::rate(const Run& run, double t, const double* state, double* out) {
  Team& team = run.team;
  flow(team, run.flux == Flux::adjoint ? -t : t, run.inputs, state, run.flux, out);
  store(out + grid.size, Batch(0.0));
  if (!selection) return;
  other_work_ += selection->cost() / 2;
  const double* a = selection->rates(team, t, run.inputs, state);
  const double mean = out[grid.size] = dot(team, a, state, grid.span) / total(team, state, grid.span);
  for_batches(team, grid.span,
              [=](Index i) { store(out + i, mul_add(load(a + i) - mean, load(state + i), load(out + i))); });
  if (settings_.absorbs_growth && grid.absorbs())
    scale(team, out + grid.span, grid.size - grid.span, std::exp(state[grid.size]));
}

double Stepper::error_norm(const Run& run, const double* error) {
  // A fitness may have any constant added to it, which must not count through its rounding.
  const double rounding = 1e-12 * std::abs(work_[0][grid.size]);
  return l1_norm(run.team, error, work_.size) - rounding;
}

/// With constant coefficients, exp(h L) p is a polynomial in L applied to p. This one has degree 16. It is Taylor's up
/// to degree 8, and the other coefficients were chosen by linear programming for the widest region of stability, so it
/// costs little more a unit of time than the classical Runge-Kutta method. A short step stops at degree 4 or 8.
Stepper::Attempt Stepper::polynomial_step(const Run& run, double h, double allowed) {
  constexpr double kShareOfTaylor[] = {0.9959567735371354,  0.9776431432014835, 0.9278099996739392,
                                       0.8262592571126978,  0.6613772818709035, 0.44554079750193637,
                                       0.22404061251099716, 0.06253778708050128};
  const bool may_stop[] = {h <= generator.stable_step({2.6, 2.6}), h <= generator.stable_step({4.0, 3.3})};
  const Buffer& start = run.density.state;
  double* const sum = work_[0].data();
  std::ranges::copy(start, sum);
  const double* term = start.data();
  double size = 0, error = 0;
  for (int k = 1; k <= 16; ++k) {
    double* const next = work_[1 + k % 2].data();
    const double share = k <= 8 ? 1 : kShareOfTaylor[k - 9];
    generator.apply(run.team, term, run.flux, {.out = next, .factor = h / k, .sum = sum, .weight = share});
    term = next;
    if (k <= 8 && (k - 1) % 4 >= 2 && may_stop[k > 4]) {
      const double before = std::exchange(size, l1_norm(run.team, term, grid.size));
      const double omitted = before > 0 ? 2 * size * size / before : 0;
      if (k % 4 == 0 && omitted <= allowed) return {omitted, k + 1};
    }
    if (k >= 9 && k <= 11) error += (1 - share) * l1_norm(run.team, term, grid.size);
    if (grid.span > 100'000) run.team.monitor().poll();
  }
  return {error, 10};
}

/// The density is inspected only between steps, so a Faber step may replace its mass no more than a few times over.
double Stepper::faber_length(const Run& run, double stable, double room) {
  constexpr double kFewestSteps = 3, kLongest = 2000, kMostTurnover = 6;
  const DensityState& density = run.density;
  double length = std::min({room, density.chooser.faber_proposal(), kLongest * stable});
  if (!density.smooth || length < kFewestSteps * stable) return 0;
  generator.apply(run.team, density.state.data(), run.flux, {work_[1].data()});
  const double pace =
      l1_norm(run.team, work_[1].data(), grid.span) / l1_norm(run.team, density.state.data(), grid.span);
  length = std::min(length, kMostTurnover / pace);
  if (length < kFewestSteps * stable) return 0;
  return FaberSeries(generator.outline(), length).sweeps() < 16 * length / stable ? length : 0;
}

/// A series' error does not shrink with the density in its tails, but more digits cost few terms. Only a loose
/// tolerance does without them.
Stepper::Attempt Stepper::faber_step(const Run& run, double h, double allowed) {
  const FaberSeries series(generator.outline(), h);
  const double goal = std::clamp(10 * settings_.tol, 1e-5, 0.1) * allowed;
  const double error = series.apply(run.team, generator, run.flux, run.density.state, goal, work_);
  return {ends_rough(run) ? kInfinity : error, 12};
}

bool Stepper::ends_rough(const Run& run) {
  for (int k = 0; k < grid.dim && run.flux != Flux::adjoint; ++k) {
    if (resolution(run.team, generator, work_[0].data(), k).roughness > (kSmooth + kRough) / 2) return true;
  }
  return false;
}

bool Stepper::repeat_step(Run& run, double t, double end) {
  if (explicit_scheme(run) != Scheme::polynomial || end - t > settings_.longest_step) return false;
  const Matrix* matrix = propagators_.find(run.team, generator, t, end);
  if (!matrix) return false;
  Buffer& state = run.density.state;
  const ConstVectorMap before(state.data(), grid.size);
  VectorMap after(work_[0].data(), grid.size);
  if (run.flux == Flux::adjoint) {
    after.noalias() = matrix->transpose() * before;
  } else {
    after.noalias() = *matrix * before;
  }
  // The matrix has no digits for the few that survive a long stay beside an absorbing wall.
  if (!(after.head(grid.span).sum() > 1e-4 * before.sum()) || ends_rough(run)) return false;
  for_batches(run.team, grid.size, [&](Index i) { store(&state[i], flushed(load(&after[i]))); });
  ++run.density.explicit_steps;
  if (run.flux != Flux::adjoint) {
    accept(run);
    inspect(run, end, end - t + std::exchange(run.density.unwatched, 0));
  }
  run.team.monitor().poll(settings_.share * (end - t) / settings_.span);
  return true;
}

/// Linearly implicit Euler steps, p += W^-1 h rate(p), in 1, 2, 3... parts and extrapolated to parts of length zero.
/// The order is the number of such runs whatever W is, so W can be a product of tridiagonal matrices.
Stepper::Attempt Stepper::implicit_step(const Run& run, double t, double h) {
  Team& team = run.team;
  const Index size = work_.size;
  const int order = implicit_order_;
  work_.release(6);
  other_work_ += order * (order + 1) * double(grid.span) * (grid.dim == 1 ? 12 : 3 * grid.dim);
  const double* start = run.density.state.data();
  double *result = work_[0].data(), *error = work_[1].data(), *first = work_[2].data(), *point = work_[3].data(),
         *change = work_[4].data(), *growth = nullptr;
  rate(run, t, start, first);
  if (selection) {
    growth = work_[5].data();
    const double *a = selection->rates(team, t, run.inputs, start), mean = first[grid.size];
    for_batches(team, grid.span, [=](Index i) { store(growth + i, load(a + i) - mean); });
  }
  const auto weight = [order](int parts, int fewest) {
    double product = parts >= fewest;
    for (int other = fewest; other <= order; ++other) product *= other == parts ? 1 : double(parts) / (parts - other);
    return product;
  };
  std::copy_n(start, size, result);
  std::fill_n(error, size, 0.0);
  for (int parts = 1; parts <= order; ++parts) {
    const double part = h / parts;
    generator.update(team, run.flux == Flux::adjoint ? -t : t, run.inputs);
    solver_.factor(team, part, run.flux == Flux::adjoint, growth);
    std::copy_n(first, size, change);
    for (int k = 0; k < parts; ++k) {
      if (k > 0) rate(run, t + k * part, point, change);
      solver_.solve(team, change);
      add_scaled(team, point, k == 0 ? start : point, part, change, size);
      team.monitor().poll();
    }
    const double best = weight(parts, 1), excess = best - weight(parts, 2);
    for_batches(team, size, [=](Index i) {
      const Batch moved = load(point + i) - load(start + i);
      store(result + i, mul_add(best, moved, load(result + i)));
      store(error + i, mul_add(excess, moved, load(error + i)));
    });
  }
  // The weights multiply rounding by a few hundred.
  constexpr double kRounding = 2e-13;
  // An error that the next step damps does not add up over the run, so it may take much of the tolerance at once.
  const double whole = error_norm(run, error) - kRounding;
  solver_.solve(team, error);
  return {
      std::max(error_norm(run, error) - kRounding, whole * std::min(1.0, budget_.allowed(h) / (0.3 * settings_.tol))),
      order};
}

/// Without mutation, log p grows at the rate a. That is exact in one step for a fixed, local fitness, and no trait is
/// ever lost to underflow.
void Stepper::select_only(Run run, double t, double end) {
  Team& team = run.team;
  DensityState& density = run.density;
  double* const masses = density.state.data();
  const Index span = grid.span;
  if (density.logs.empty()) {
    density.logs.resize(work_.size);
    for (Index i = 0; i < span; ++i) density.logs[i] = masses[i] > 0 ? std::log(masses[i]) : -kInfinity;
  }
  // Sets the masses, and returns the log of the sum that they were divided by.
  const auto exponentiate = [&](const double* logs) {
    const double top = *std::max_element(logs, logs + span);
    if (!std::isfinite(top))
      throw NumericalError(t, "no trait has both mass and a finite fitness. Check the fitness and the start.");
    for_batches(team, span, [=](Index i) { store(masses + i, safe_exp(load(logs + i) - top)); });
    const double sum = total(team, masses, span);
    scale(team, masses, span, 1 / sum);
    return top + std::log(sum);
  };
  const auto settle = [&](const double* logs, double to) {
    const double shift = exponentiate(logs);
    for (Index i = 0; i < span; ++i) density.logs[i] = logs[i] - shift;
    density.log_growth += shift;
    ++density.explicit_steps;
    other_work_ += 20 * selection->cost();
    inspect_subgrid(run, to, to - std::exchange(t, to));
  };
  if (selection->is_local() && !selection->depends_on_time()) {
    add_scaled(team, work_[0].data(), density.logs.data(), end - t, selection->rates(team, t, run.inputs, masses),
               span);
    team.monitor().poll(settings_.share * (end - t) / settings_.span);
    return settle(work_[0].data(), end);
  }

  // Log growth is E[a] integrated, which is just what the logs' normaliser gains.
  const Rate growth = [&](double time, const double* logs, double* out) {
    if (!selection->is_local()) exponentiate(logs);
    std::copy_n(selection->rates(team, time, run.inputs, masses), span, out);
  };
  const auto attempt_step = [&](const Step& step) {
    const int order = runge_kutta_step<kDormandPrince>(team, growth, step.from, step.h, density.logs.data(), work_);
    team.monitor().poll();
    const double *logs = work_[0].data(), *errors = work_[1].data();
    // A rare trait may yet take over, so it counts as much as its rarity allows: errors are relative to its log.
    const double top = *std::max_element(logs, logs + span);
    double error = 0;
    for (Index i = 0; i < span; ++i) {
      if (logs[i] > -kInfinity)
        error = std::max(error, (std::abs(errors[i]) - 1e-14 * std::abs(logs[i])) / (1 + top - logs[i]));
    }
    return StepError<double>{error / budget_.allowed(step.h), double(order)};
  };
  const auto accept_step = [&](const Step& step) {
    settle(work_[0].data(), step.to);
    ++budget_.spent;
    team.monitor().poll(settings_.share * step.h / settings_.span);
  };
  StepLimits limits = kStepLimits;
  limits.longest = std::min(settings_.longest_step, settings_.span / 8);
  integrate(density.chooser.controller, t, end, limits, attempt_step, accept_step);
}

}  // namespace driftwell::density
