#include "paths/step_choice.hpp"

#include <algorithm>

#include "core/errors.hpp"
#include "paths/pilot.hpp"
#include "stepping/sparse_lu.hpp"

namespace driftwell {
namespace {

constexpr Index kFewestPaths = 16, kUsualPaths = 512, kMostPaths = 8192;
/// The pilot has a path for this many of the job's, or else about that many nanoseconds a trial.
constexpr double kPathsPerPilotPath = 48, kQuickTrial = 1e5;
/// Past this many nanoseconds a trial, a step stands if no bias shows twice in a row, though chance may hide one.
constexpr double kLongTrial = 4e7;
constexpr double kMostStoredValues = 1 << 22;
constexpr double kFewestSteps = 32, kMostChosenSteps = 1 << 27;
/// Halving the step removes only part of the bias: three quarters at weak order 2, and under a third at order 1/2.
constexpr double kShareOfTolerance = 0.3;
/// What one of a path's own steps costs in shared ones, and an implicit one in explicit ones.
constexpr double kCostOfOwnStep = 6, kCostOfImplicitStep = 3;
/// Beyond this many steps, it may be the drift's error that holds them back, and that of rk4 is far less.
constexpr double kManySteps = 2000, kCostOfRk4 = 2;
constexpr double kFirstFactor = 0.5;
constexpr const char *kExplicit = "ri6", *kImplicit = "implicit_ri6";

class Chooser {
 public:
  Chooser(const WhitePlans& plans, const Ensemble& whole, const StepRequest& request, Index threads, Monitor& monitor)
      : plans_(plans),
        whole_(whole),
        request_(request),
        dim_(plans.system.dim()),
        span_(whole.timeline.span()),
        pilot_(plans.system, whole,
               Index(std::clamp(
                   kMostStoredValues / double(3 * dim_ * kUsualPaths * std::min<Index>(whole.swept.rows(), 9)), 12.0,
                   512.0)),
               threads, monitor) {}

  StepChoice choose() {
    const bool is_white = plans_.system.noises() > 0;
    StepChoice choice{!request_.method.empty() ? request_.method : is_white ? kExplicit : "rk4"};
    double gap = 0;
    for (Index k = 1; k < whole_.timeline.size(); ++k)
      gap = std::max(gap, whole_.timeline.knots[k] - whole_.timeline.knots[k - 1]);
    choice.dt = span_ > 0 ? std::min({span_ / kFewestSteps, gap, request_.longest}) : 1;
    if (span_ == 0) return choice;
    if (plans_.allows_own_steps()) {
      const Tally tally = explore(choice);
      const double steps = tally.steps / double(kFewestPaths * pilot_.ensemble.swept.rows());
      choice.dt = std::min(choice.dt, tally.shortest_step);
      const bool are_even = span_ / choice.dt <= kCostOfOwnStep * steps && tally.failures == 0;
      if (are_even && !plans_.stop && choice.method != kImplicit && !request_.needs_own_steps) choice.own.reset();
    } else if (choice.method == kImplicit) {
      throw std::invalid_argument(
          "Implicit steps need white noise alone, and a model with no callback or large dense matrix. Leave method "
          "out.");
    }
    refine(choice);
    if (pilot_.take_hardest_values(paired(choice))) refine(choice);
    if (choice.own) choice.dt = kNaN;
    return choice;
  }

 private:
  Pilot::MakeScheme paired(const StepChoice& choice) const {
    return [this, choice](const Ensemble& ensemble) {
      const WhitePlan& plan = plans_.get(choice.method, choice.own.has_value(), true);
      return choice.own ? own_scheme(plan, ensemble, *choice.own) : white_scheme(plan, ensemble, choice.dt);
    };
  }

  NumericalError too_many_steps() const {
    return NumericalError(
        "No step above " + to_text(span_ / kMostChosenSteps) + " met tol=" + to_text(request_.tolerance) +
        " between t = " + to_text(whole_.timeline.knots[0]) + " and " + to_text(whole_.timeline.knots.back()) +
        ". Raise tol, shorten the times, or choose dt yourself.");
  }

  static NumericalError all_failed(const Tally& tally) {
    return NumericalError(tally.first_failure,
                          "every trial path had failed, however short its steps. The model explodes, leaves its domain "
                          "or is extremely stiff: check it, or give bounds, a stop or dt.");
  }

  /// Takes a few paths by their own steps. Returns none if one is over the budget, and raises `reached` to its time.
  std::optional<Pilot::Run> try_own(const std::string& method, OwnSteps setting, double budget, double& reached) {
    setting.budget = budget;
    try {
      const WhitePlan& plan = plans_.get(method, true, false);
      return pilot_.run(kFewestPaths, [&](const Ensemble& ensemble) { return own_scheme(plan, ensemble, setting); });
    } catch (const OverBudget& over) {
      reached = std::max(reached, over.time - whole_.timeline.knots[0]);
    } catch (const TooDense&) {
      if (method == request_.method) throw;
    }
    return {};
  }

  /// Explicit and implicit steps race on a budget that grows, and the first to finish is taken.
  Pilot::Run race(StepChoice& choice) {
    const double least = 2 * double(pilot_.ensemble.timeline.size());
    const bool may_switch = request_.method.empty() && choice.method == kExplicit;
    for (double budget = 2000, reached = 0;; budget *= 8) {
      if (auto run = try_own(choice.method, *choice.own, least + budget, reached)) return std::move(*run);
      if (auto run = may_switch ? try_own(kImplicit, *choice.own, least + budget / kCostOfImplicitStep, reached)
                                : std::nullopt) {
        choice.method = kImplicit;
        return std::move(*run);
      }
      if (budget > 1e5 && budget * span_ > kMostChosenSteps * reached) throw too_many_steps();
    }
  }

  /// Finds the spreads that own steps are sized by. The first run knows none, so it heeds only the rates.
  Tally explore(StepChoice& choice) {
    choice.own = OwnSteps{kFirstFactor, std::vector(dim_, kInfinity), std::vector(dim_, 0.0)};
    Tally tally;
    for (int round = 0; round < 2; ++round) {
      const Pilot::Run run = race(choice);
      tally = run.tally;
      if (tally.failures == kFewestPaths * std::ssize(run.samples)) {
        if (round > 0) throw all_failed(tally);
        // A start without spread that explodes under long steps gives no scale but its own size.
        for (Index state = 0; state < dim_; ++state)
          choice.own->spreads[state] = 1e-2 * pilot_.ensemble.start.points.col(state).cwiseAbs().maxCoeff();
        continue;
      }
      for (Index state = 0; state < dim_; ++state) measure(run, state, *choice.own);
      if (!plans_.stop && !plans_.system.may_hide() && choice.method != kImplicit) break;
    }
    // Few stopped paths cannot show a bias as small as the tolerance, so the rule itself must be fine enough.
    if (plans_.stop) choice.own->factor = std::min(kFirstFactor, 2 * std::sqrt(request_.tolerance));
    return tally;
  }

  void measure(const Pilot::Run& run, Index state, OwnSteps& setting) const {
    double spread = kInfinity, centre = 0, count = 0;
    for (const Sample& sample : run.samples) {
      if (sample.paths.empty()) continue;
      const std::vector<double> spreads = spreads_of(sample, state);
      double travel = 0;
      for (std::size_t path = 0; path < sample.paths.size(); ++path) {
        travel += std::abs(sample.at(path, sample.times - 1, state) - sample.at(path, 0, state)) /
                  double(sample.paths.size());
        centre += (sample.at(path, sample.times - 1, state) - centre) / ++count;
      }
      // Paths that have all stopped on one boundary have no spread left.
      spread = std::min(spread, std::max({*std::min_element(spreads.begin() + 1, spreads.end()),
                                          0.1 * std::ranges::max(spreads), plans_.stop ? 0.5 * travel : 0}));
    }
    setting.spreads[state] = spread;
    setting.centres[state] = centre;
  }

  Index pilot_paths(const StepChoice& choice, Index boost) const {
    const double rows = double(pilot_.ensemble.swept.rows()), cost = paired(choice)(pilot_.ensemble).cost;
    const double quick = std::min(kQuickTrial / (cost * rows), double(kUsualPaths));
    const double wanted =
        double(boost) * std::max({quick, double(kFewestPaths), double(whole_.paths) / kPathsPerPilotPath});
    const double room = kMostStoredValues / (rows * double(3 * dim_ * pilot_.ensemble.timeline.saved));
    return round_up(Index(std::max(std::min({wanted, double(kMostPaths), room}), 1.0)), kFewestPaths);
  }

  /// Shrinks the steps until the gap between whole and half ones is within its share of the tolerance.
  void refine(StepChoice& choice) {
    const double allowed = kShareOfTolerance * request_.tolerance;
    bool may_try_rk4 = request_.method.empty() && choice.method == kExplicit && !plans_.system.noise.uses(Arg::state);
    bool was_clear = false;
    double lost_before = kInfinity, fallback_dt = 0;
    for (Index boost = 1;;) {
      const Index paths = pilot_paths(choice, boost);
      const Pilot::Run run = pilot_.run(paths, paired(choice));
      const double total = double(paths * std::ssize(run.samples)), lost = double(run.tally.failures) / total;
      const double steps = choice.own ? run.tally.steps / total : span_ / choice.dt;
      // Paths fail because a shared step is unstable, which shorter ones cure, or because the model itself explodes.
      if (lost > 0 && !choice.own && plans_.allows_own_steps()) {
        explore(choice);
        continue;
      }
      if (lost == 1 && (choice.own || steps > 1e6)) throw all_failed(run.tally);
      if (lost == 1 || (lost > 0 && !choice.own && (steps < 1e4 || lost < 0.7 * lost_before))) {
        choice.dt /= 8;
        lost_before = lost;
        continue;
      }

      Gaps gaps;
      for (const Sample& sample : run.samples) {
        if (!sample.paths.empty()) gaps.add(gaps_of(sample, plans_.system, plans_.stop.has_value()));
      }
      // At weak order 1 the bias is twice the gap, and at order 2 less.
      choice.bias = 2 * gaps.largest;
      choice.bias_error = 2 * gaps.error;
      // In chaos the copies part whatever the step. It then has to do that no bias shows, and that recent steps agree.
      double excess = std::min(gaps.most, std::max(gaps.evident, gaps.recent)) / allowed;
      const bool is_clear = gaps.evident <= allowed;
      const double cost = choice.own ? run.tally.steps * plans_.get(choice.method, true, true).tape.cost : run.cost;
      if (is_clear && std::exchange(was_clear, true) && cost > kLongTrial) excess = std::min(excess, 1.0);
      was_clear = is_clear;
      // The bridge takes a stop for flat, so a passage must take many shared steps.
      if (!choice.own) excess = std::max(excess, std::pow(choice.dt / (2 * request_.tolerance * gaps.lived), 2));
      if (excess <= 1 || (lost > 0 && steps > 1e5)) return;

      const double needed = steps * std::sqrt(excess);
      if (may_try_rk4 && !choice.own && needed > kManySteps) {
        may_try_rk4 = false;
        fallback_dt = span_ / needed;
        choice.method = "rk4";
        continue;
      }
      if (steps * std::min(std::sqrt(excess), 32.0) > kMostChosenSteps && fallback_dt == 0) throw too_many_steps();
      const double shrink =
          std::clamp(0.85 * std::pow(excess, choice.method == "rk4" && fallback_dt > 0 ? -0.3 : -0.5), 0.125, 0.7);
      (choice.own ? choice.own->factor : choice.dt) *= shrink;
      if (choice.dt < kCostOfRk4 * fallback_dt) {
        choice.method = kExplicit;
        choice.dt = std::exchange(fallback_dt, 0);
      }
      if (is_clear) boost *= 2;
    }
  }

  const WhitePlans& plans_;
  const Ensemble& whole_;
  const StepRequest& request_;
  const Index dim_;
  const double span_;
  Pilot pilot_;
};

}  // namespace

StepChoice choose_steps(const WhitePlans& plans, const Ensemble& ensemble, const StepRequest& request, Index threads,
                        Monitor& monitor) {
  return Chooser(plans, ensemble, request, threads, monitor).choose();
}

}  // namespace driftwell
