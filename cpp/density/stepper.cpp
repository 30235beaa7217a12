#include "density/stepper.hpp"

#include <algorithm>

#include "core/errors.hpp"
#include "density/resolution.hpp"
#include "density/summary.hpp"

namespace driftwell::density {
namespace {

constexpr Region kPolynomialRegion{10.7, 8.9}, kRungeKuttaRegion{3.2, 1.8};
/// Small enough for an Euler step of the limited fluxes to make no new extrema.
constexpr Region kMonotoneRegion{2.2, 0.55, false};
/// A front that is carried along must be smoother still, or it would grow ripples on the way.
constexpr double kSmoothFront = 0.01;
/// The limiter's switching is not smooth, so tighter control of a step there would only chase its spatial error.
constexpr double kMonotoneStepError = 1e-5;
constexpr int kLowestImplicitOrder = 3, kHighestImplicitOrder = 6;

}  // namespace

void DensityState::note_edges(const Grid& grid) {
  std::array<double, 2 * kMostAxes> now{};
  edge_masses(grid, state.data(), now.data());
  for (int k = 0; k < 2 * grid.dim; ++k) edge_mass[k] = std::max(edge_mass[k], std::exp(log_survival) * now[k]);
}

void DensityState::transfer(Archive archive, const Grid& grid) {
  std::vector<double> cells(grid.cells()), atoms;
  grid.unpack(state.data(), 1, cells.data());
  archive("cells", cells);
  grid.pack(cells.data(), state.data());
  grid.for_atoms([&](Index i, int, int, const Place&) { atoms.push_back(absorbed[i - grid.span]); });
  archive("atoms", atoms);
  grid.for_atoms(
      [&, next = atoms.begin()](Index i, int, int, const Place&) mutable { absorbed[i - grid.span] = *next++; });
  archive("log_survival", log_survival);
  archive("spatial_error", spatial_error);
  archive("error_rate", error_rate);
  archive("explicit_steps", explicit_steps);
  archive("disturbed", disturbed);
  archive("smooth", smooth);
  archive("monotone", monotone);
  archive("disturbed_until", disturbed_until);
  archive("unwatched", unwatched);
  archive("unwatched_steps", unwatched_steps);
  chooser.transfer(archive.within("chooser"));
}

Stepper::Stepper(std::shared_ptr<const Plan> given, Params params, const Function* fitness)
    : plan(std::move(given)), generator(*plan, params), work_(grid.size + kLanes), solver_(generator) {
  if (!fitness) return;
  selection.emplace(grid, plan->system, *fitness, params);
  if (generator.is_zero() && selection->is_local() && !selection->depends_on_time()) selection->allow_lethal();
}

void Stepper::begin(const Settings& settings) {
  settings_ = settings;
  budget_ = {settings.tol, settings.span};
  implicit_order_ = std::clamp(int(std::round(-std::log10(settings.tol))), kLowestImplicitOrder, kHighestImplicitOrder);
}

void Stepper::advance(Team& team, DensityState& density, double t, double end, const double* inputs) {
  Run run{team, density, inputs, density.monotone ? Flux::monotone : Flux::central};
  if (end <= t) return;
  if (!generator.is_zero()) return mutate(run, t, end);
  if (selection) select_only(run, t, end);
}

void Stepper::pull_back(Team& team, DensityState& function, double t, double end, const double* inputs) {
  if (end > t && !generator.is_zero()) mutate({team, function, inputs, Flux::adjoint}, -end, -t);
}

Scheme Stepper::explicit_scheme(const Run& run) const {
  if (run.flux == Flux::monotone) return Scheme::monotone;
  return selection || generator.depends_on_time() ? Scheme::runge_kutta : Scheme::polynomial;
}

Stepper::Limits Stepper::limits(const Run& run, Scheme scheme, double t) {
  const Region region = scheme == Scheme::polynomial ? kPolynomialRegion
                        : scheme == Scheme::monotone ? kMonotoneRegion
                                                     : kRungeKuttaRegion;
  double stable = generator.stable_step(region), longest = settings_.longest_step;
  // A step must look at a changing model often enough to notice the change.
  if (generator.depends_on_time() || (selection && selection->depends_on_time()))
    longest = std::min(longest, settings_.span / 16);
  if (!selection) return {stable, longest, 0};

  const double *masses = run.density.state.data(), *a = selection->rates(run.team, t, run.inputs, masses);
  const double mean = dot(run.team, a, masses, grid.span);
  Batch least = mean, most = mean;
  for (Index i = 0; i < grid.span; i += kLanes) {
    least = xsimd::min(least, load(a + i));
    most = xsimd::max(most, xsimd::select(load(masses + i) > 0.0, load(a + i), most));
  }
  const double advantage = xsimd::reduce_max(most) - mean;
  // A favoured tail may become the bulk, so its growth must be accurate although the L1 error cannot see it yet.
  const double foldings = std::min(1.0, 0.4 * std::pow(settings_.tol / 1e-6, 0.2));
  return {1 / (1 / stable + (mean - xsimd::reduce_min(least)) / region.real), std::min(longest, foldings / advantage),
          advantage};
}

SchemeChooser::Prospects Stepper::prospects(const Run& run, const Limits& limit, double left) {
  const Scheme scheme = explicit_scheme(run);
  const double room = std::min(limit.longest, left);
  const double faber = scheme == Scheme::polynomial ? faber_length(run, limit.stable, room) : 0;
  const double per_sweep = faber > 0 ? faber / FaberSeries(generator.outline(), faber).sweeps()
                                     : limit.stable / (scheme == Scheme::polynomial ? 16 : 10);
  const double implicit_sweeps = implicit_order_ * (implicit_order_ + 1) * (grid.dim == 1 ? 5 : 2.5);
  return {scheme, limit.stable, room, settings_.span, faber, per_sweep, implicit_sweeps};
}

StepError<double> Stepper::attempt(const Run& run, Scheme scheme, const Step& step) {
  // What little survives an absorbing wall needs fewer digits.
  const double survival = std::exp(run.density.log_survival), loosest = survival > 0 ? 1e-7 : 1e-3;
  double allowed = std::max(budget_.allowed(step.h), std::min(budget_.allowed(step.h) / survival, loosest));
  if (scheme == Scheme::monotone) allowed = std::max(allowed, kMonotoneStepError);
  Attempt made;
  if (scheme == Scheme::polynomial) {
    made = polynomial_step(run, step.h, allowed);
  } else if (scheme == Scheme::faber) {
    made = faber_step(run, step.h, allowed);
  } else if (scheme == Scheme::implicit) {
    made = implicit_step(run, step.from, step.h);
  } else {
    const Rate slope = [&](double time, const double* state, double* out) { rate(run, time, state, out); };
    const auto take =
        scheme == Scheme::monotone ? runge_kutta_step<tableau_id("shu_osher")> : runge_kutta_step<kDormandPrince>;
    made.order = take(run.team, slope, step.from, step.h, run.density.state.data(), work_);
    made.error = error_norm(run, work_[1].data());
  }
  const StepError<double> error{std::max(made.error, 0.0) / allowed, double(made.order)};
  if (scheme == Scheme::implicit && Controller<double>::factor(error) < 1.5)
    implicit_order_ = std::min(implicit_order_ + 1, kHighestImplicitOrder);
  return error;
}

void Stepper::mutate(Run run, double from, double to) {
  DensityState& density = run.density;
  const bool forward = run.flux != Flux::adjoint;
  generator.update(run.team, forward ? from : -from, run.inputs);
  if (forward && density.disturbed) inspect(run, 0);
  if (repeat_step(run, from, to)) return;

  Pacer pacer(run.team.monitor());
  Limits limit{};
  Scheme scheme{};
  const auto choose = [&](double t) {
    generator.update(run.team, forward ? t : -t, run.inputs);
    limit = limits(run, explicit_scheme(run), t);
    const SchemeChooser::Prospects ahead = prospects(run, limit, to - t);
    scheme = density.chooser.choose(ahead);
    if (scheme == Scheme::implicit) return limit.longest;
    return std::min(limit.longest, scheme == Scheme::faber ? ahead.faber : limit.stable);
  };
  const auto attempt_step = [&](const Step& step) {
    pacer.tick(20 * (selection ? selection->cost() : double(grid.span)));
    return attempt(run, scheme, step);
  };
  const auto accept_step = [&](const Step& step) {
    pacer.tick(0, settings_.share * step.h / settings_.span);
    ++budget_.spent;
    ++(scheme == Scheme::implicit ? density.implicit_steps : density.explicit_steps);
    density.state.swap(work_[0]);
    if (!forward) return;
    accept(run);
    density.log_advantage += step.h * limit.advantage;
    density.unwatched += step.h;
    const bool is_due = --density.unwatched_steps < 0 || (step.to == to && density.unwatched > limit.stable / 2);
    if (is_due || scheme == Scheme::implicit || scheme == Scheme::faber)
      inspect(run, std::exchange(density.unwatched, 0));
  };
  integrate(density.chooser.controller, from, to, kStepLimits, attempt_step, accept_step, choose);
}

void Stepper::accept(const Run& run) {
  DensityState& density = run.density;
  double *const masses = density.state.data(), *const atoms = masses + grid.span;
  const Index count = grid.size - grid.span;
  const double growth = std::exchange(masses[grid.size], 0);
  // Selection would amplify a negative tail, and a limiter is no use beside one.
  if (selection || run.flux == Flux::monotone || density.log_survival < -10) repair(run.team, grid, masses);
  const double left = total(run.team, masses, grid.span);
  if (count > 0) {
    const double log_scale = density.log_survival + (settings_.absorbs_growth ? density.log_growth : 0);
    const double whole = settings_.absorbs_growth ? 1 : left + total(run.team, atoms, count);
    add_scaled(run.team, density.absorbed.data(), density.absorbed.data(), std::exp(log_scale) / whole, atoms, count);
    std::fill_n(atoms, count, 0.0);
    density.log_survival += std::log(left / whole);
  }
  density.log_growth += growth;
  scale(run.team, masses, grid.span, 1 / left);
}

void Stepper::inspect(Run& run, double elapsed) {
  DensityState& density = run.density;
  const double weight = std::exp(density.log_survival);
  bool rough = false, smooth = true, sharpens = density.disturbed;
  std::array<Resolution, kMostAxes> along;
  double mixing = 0;
  for (int k = 0; k < grid.dim; ++k) {
    along[k] = resolution(run.team, generator, density.state.data(), k);
    mixing += along[k].healing_rate / grid.dim;
  }
  for (int k = 0; k < grid.dim; ++k) {
    const Resolution& found = along[k];
    // Diffusion alone rings only briefly, at a jump that was put there from outside. A kink that it keeps up is benign.
    const bool recent = density.disturbed || density.explicit_steps < density.disturbed_until;
    const double roughness = recent ? found.roughness : found.lasting_roughness;
    rough |= roughness > kRough && found.unresolved > 1e-6;
    smooth &= (roughness < kSmooth && found.lasting_roughness < kSmoothFront) || found.unresolved < 1e-7;

    // Along an axis with little noise of its own, errors are mixed away by the others.
    const double healed = std::max(found.healing_rate, mixing) * elapsed;
    double& error = density.spatial_error[k];
    // The rate is taken to have changed exponentially since the last look.
    const double before = std::exchange(density.error_rate[k], found.error_rate);
    const double fall = before > 0 && found.error_rate > 0 ? std::log(before / found.error_rate) : 0;
    const double lean = std::clamp(fall, -2.0, 10.0) - healed;
    sharpens |= fall < -1;
    error = error * std::exp(-healed) +
            weight * found.error_rate * elapsed * (std::abs(lean) > 1e-9 ? std::expm1(lean) / lean : 1);
    // A limited jump smears to a few cells and then stops getting worse.
    if (density.monotone) error = std::min(error, 10 * weight * found.unresolved);
  }
  if (std::exchange(density.disturbed, false)) {
    density.disturbed_until = density.explicit_steps + 40;
    density.monotone = false;
    density.chooser.restart();
  }
  // A density far from rough cannot become so within a few explicit steps, unless it is being squeezed fast.
  density.smooth = std::ranges::max(along, {}, &Resolution::roughness).roughness < kSmooth;
  density.unwatched_steps = density.smooth && !sharpens ? 3 : 0;
  density.monotone = density.monotone ? !smooth : rough;
  if (elapsed > 0) density.note_edges(grid);
  run.flux = density.monotone ? Flux::monotone : Flux::central;
}

}  // namespace driftwell::density
