#include "filters/grid/grid.hpp"

#include <deque>

#include "core/errors.hpp"
#include "density/resolution.hpp"
#include "density/stepper.hpp"
#include "density/summary.hpp"
#include "filters/grid/likelihood.hpp"
#include "filters/random_draws.hpp"

namespace driftwell {
namespace {

using namespace density;

/// The estimated L1 error, the mass in features a cell wide, and the density at an open wall times the deviation,
/// above which a result is doubtful.
constexpr double kMostError = 0.05, kMostUnresolved = 0.45, kMostAtWall = 2e-3;
/// The same between rows, where a tail that touches a wall is mostly forgotten by the next one.
constexpr double kMostAtWallBetweenRows = 0.02;

class GridFilter : public Filter {
 public:
  GridFilter(const FilterSetup& setup, const Grid& grid, const GridOptions& options)
      : Filter(setup),
        setup_(setup),
        plan_(std::make_shared<const Plan>(grid, *setup.system, std::nullopt, options.has_interface)),
        options_(options),
        likelihood_(*setup.system, grid, options.r, options.s) {
    sizes.extras = grid.cells() + 2 * grid.dim;
    cost = 100 * double(grid.cells());
  }

  void start(Params params, const double* prior) {
    params_.assign(params.begin(), params.end());
    likelihood_.start(params, grid_);
    belief_.resize(grid_.size);
    weights_.resize(grid_.size);
    density_ = DensityState(grid_);
    density_.start(grid_, prior);
    edge_masses(grid_, density_.state.data(), last_edges_.data());
  }

  std::unique_ptr<Filter> clone() const override { return std::make_unique<GridFilter>(*this); }

  void predict(double from, double to, const double* u, Context context) override {
    Team alone(1, context.team.monitor());
    begin(to - from).advance(team_for(context, alone), density_, from, to, u);
    moved_ = true;
    if (setup_.smoothing) legs_.push_back({from, to, {u, u + sizes.inputs}});
  }

  void fire(Index event, double time, const double* u, Context context) override {
    Team alone(1, context.team.monitor());
    const Index reset = event == kTotals ? events : event;
    stepper().fire(team_for(context, alone), density_, reset, time, u);
    if (setup_.smoothing) legs_.push_back({time, time, {u, u + sizes.inputs}, reset});
  }

  double update(const Observation& row, const Report& report, Context context) override {
    Team alone(1, context.team.monitor());
    Team& team = team_for(context, alone);
    gather(team);
    const bool seen = likelihood_.read(row, belief_.data(), report, team);
    double log_density = 0;
    if (seen) {
      predicted_ = belief_;
      log_density = likelihood_.select(row.time, belief_.data(), weights_.data(), team);
      scatter(team);
    }
    write(belief_, report);
    if (warning.empty()) diagnose(row, seen, team);
    row_time_ = row.time;
    row_inputs_.assign(row.u, row.u + sizes.inputs);
    if (setup_.smoothing) past_.push_back({belief_, seen ? weights_ : Buffer(), std::exchange(legs_, {})});
    return log_density;
  }

  /// The smoothed density is the filtered one times the expectation of all later rows' weights.
  void smooth(std::span<const Report> reports, Context context) override {
    Team alone(1, context.team.monitor());
    Team& team = team_for(context, alone);
    if (reports[0].draws) return draw(reports, team, context.pacer);
    DensityState later(grid_);
    std::fill_n(later.state.begin(), grid_.size, 1.0);
    for (Index row = std::ssize(past_) - 1; row > 0; --row) {
      const Buffer& weights = past_[row].weights;
      for (std::size_t i = 0; i < weights.size(); ++i) later.state[i] *= weights[i];
      scale(team, later.state.data(), grid_.size, 1 / l1_norm(team, later.state.data(), grid_.size));
      const double sum = look_back(row, later, team);
      if (!(sum > 0))
        throw NumericalError("The smoother lost the density, as later rows contradict earlier ones on this grid.");
      scale(team, belief_.data(), grid_.size, 1 / sum);
      if (reports[row - 1].is_wanted()) write(belief_, reports[row - 1]);
      context.pacer.tick(cost);
    }
  }
  void forget_row() override { past_.pop_front(); }

  void transfer(Archive archive) override {
    density_.transfer(archive, grid_);
    archive("moved", moved_);
    archive("row_time", row_time_);
    row_inputs_.resize(sizes.inputs);
    archive("row_inputs", row_inputs_);
    if (!moved_) return;
    Monitor monitor;
    Team alone(1, monitor);
    stepper().generator.update(alone, row_time_, row_inputs_.data());
    stepper().transfer(archive.within("propagators"));
  }

 private:
  struct Leg {
    double from, to;
    std::vector<double> inputs;
    /// Of a leg that is an event.
    std::optional<Index> reset = {};
  };
  struct Row {
    Buffer belief, weights;
    /// The predictions since the row before.
    std::vector<Leg> legs;
  };
  /// A stepper is only tables and scratch, so a copy of the filter makes its own.
  struct Lazy : std::unique_ptr<density::Stepper> {
    Lazy() = default;
    Lazy(const Lazy&) : std::unique_ptr<density::Stepper>() {}
  };

  /// Carries a function of the state at a row back to the row before, and sets `belief_` to its product with the
  /// filtered belief there. Returns the sum of that.
  double look_back(Index row, DensityState& later, Team& team) {
    for (auto leg = past_[row].legs.rbegin(); leg != past_[row].legs.rend(); ++leg) {
      const auto& [from, to, inputs, reset] = *leg;
      if (reset) stepper().resets[*reset].pull_back(later.state.data(), from, inputs.data(), team.monitor());
      begin(to - from).pull_back(team, later, from, to, inputs.data());
    }
    for (Index i = 0; i < grid_.size; ++i) belief_[i] = past_[row - 1].belief[i] * std::max(later.state[i], 0.0);
    return total(team, belief_.data(), grid_.size);
  }

  /// Backward sampling, with one adjoint solve for each cell that holds a path. A path keeps its place within cells.
  void draw(std::span<const Report> reports, Team& team, Pacer& pacer) {
    const Index count = reports[0].asked->draws;
    RandomDraws random(*reports[0].asked);
    Matrix within(count, grid_.dim), points(count, grid_.dim);
    for (double& share : within.reshaped()) share = random.uniform() - 0.5;
    std::map<Index, std::tuple<int, int, Place>> atoms;
    grid_.for_atoms([&](Index i, int axis, int side, const Place& place) { atoms[i] = {axis, side, place}; });
    std::vector<Index> cells = random.choose(past_.back().belief, count);
    for (Index row = std::ssize(past_) - 1;; --row) {
      std::map<Index, std::vector<Index>> paths;
      for (Index path = 0; path < count; ++path) paths[cells[path]].push_back(path);
      for (const auto& [cell, own] : paths) {
        auto [wall, side, place] =
            cell < grid_.span ? std::tuple(-1, 0, grid_.place_of(cell / grid_.pitch)) : atoms.at(cell);
        if (wall < 0) place[grid_.last] = cell % grid_.pitch;
        for (int k = 0; k < grid_.dim; ++k) {
          const Axis& axis = grid_.axes[k];
          for (const Index path : own)
            points(path, k) =
                k == wall ? (side ? axis.upper : axis.lower) : axis.centre(place[k]) + axis.spacing() * within(path, k);
        }
        if (row == 0) continue;
        DensityState later(grid_);
        later.state[cell] = 1;
        if (!(look_back(row, later, team) > 0)) continue;
        const std::vector<Index> before = random.choose(belief_, std::ssize(own));
        for (std::size_t j = 0; j < own.size(); ++j) cells[own[j]] = before[j];
        pacer.tick(cost);
      }
      reports[row].set_draws(sizes, points);
      if (row == 0) return;
    }
  }

  density::Stepper& stepper() {
    if (!stepper_) stepper_.reset(new density::Stepper(plan_, params_));
    return *stepper_;
  }
  density::Stepper& begin(double span) {
    stepper().begin({.tol = options_.tol, .span = span, .longest_step = setup_.dt, .share = 0});
    return stepper();
  }
  Team& team_for(Context context, Team& alone) const { return grid_.useful_threads() > 1 ? context.team : alone; }

  /// From the population to `belief_`, which holds the cells and the atoms on one scale.
  void gather(Team& team) {
    std::copy_n(density_.state.begin(), grid_.span, belief_.begin());
    repair(team, grid_, belief_.data());
    if (!grid_.absorbs()) return;
    scale(team, belief_.data(), grid_.span, std::exp(density_.log_survival));
    for (Index i = grid_.span; i < grid_.size; ++i) belief_[i] = std::max(density_.absorbed[i - grid_.span], 0.0);
    scale(team, belief_.data(), grid_.size, 1 / total(team, belief_.data(), grid_.size));
  }

  void scatter(Team& team) {
    const double inside = total(team, belief_.data(), grid_.span);
    if (inside > 0) {
      std::copy_n(belief_.begin(), grid_.span, density_.state.begin());
      scale(team, density_.state.data(), grid_.span, 1 / inside);
    }
    density_.log_survival = grid_.absorbs() ? std::log(inside) : 0;
    std::copy(belief_.begin() + grid_.span, belief_.end(), density_.absorbed.begin());
    density_.disturb();
  }

  void write(const Buffer& belief, const Report& report) {
    const int dim = grid_.dim;
    moments(grid_, belief.data(), belief.data() + grid_.span, mean_.data(), cov_.data());
    if (report.mean) std::copy_n(mean_.begin(), dim, report.mean);
    if (report.cov) std::copy_n(cov_.begin(), dim * dim, report.cov);
    for (int k = 0; report.std && k < dim; ++k) report.std[k] = deviation(k);
    if (!report.extras) return;
    grid_.unpack(belief.data(), 1 / grid_.volume(), report.extras);
    wall_totals(grid_, belief.data() + grid_.span, report.extras + grid_.cells());
  }
  double deviation(int k) const { return std::sqrt(cov_[k * (grid_.dim + 1)]); }

  /// The posterior's mass in the cells where the prediction, along axis k, changes too fast for the differences that
  /// made it. This is how an observation far out in a tail shows.
  double built_on_noise(int k) const {
    const Axis& axis = grid_.axes[k];
    const Index step = k == grid_.last ? 1 : axis.stride * grid_.pitch;
    double mass = 0;
    for (Index i = 0; i < grid_.span; ++i) {
      if (belief_[i] < 1e-5 * 64 / double(grid_.span) || weights_[i] < 30) continue;
      const Index at = k == grid_.last ? i % grid_.pitch : i / step % axis.cells;
      const double below = predicted_[i + (axis.inside(at - 1) - at) * step], here = predicted_[i],
                   above = predicted_[i + (axis.inside(at + 1) - at) * step];
      const bool at_wall = axis.inside(at - 1) == at || axis.inside(at + 1) == at;
      if (!at_wall && (std::max(below, above) > 5 * here || std::min(below, above) < here / 5)) mass += belief_[i];
    }
    return mass;
  }

  void diagnose(const Observation& row, bool seen, Team& team) {
    std::array<double, 2 * kMostAxes> edges;
    edge_masses(grid_, belief_.data(), edges.data());
    FokkerPlanckOperator& generator = stepper().generator;
    generator.update(team, row.time, row.u);
    const bool moved = moved_ && !generator.is_zero();
    const auto between = std::exchange(density_.edge_mass, {}), before = std::exchange(last_edges_, edges);
    for (int k = 0; k < grid_.dim && warning.empty(); ++k) {
      const Axis& axis = grid_.axes[k];
      const auto where = [&] { return "At t = " + to_text(row.time) + ", along axis " + std::to_string(k) + ", "; };
      const auto finer = [&] { return " Use about " + std::to_string(2 * axis.cells) + " cells there, or more."; };
      const double width = std::max(deviation(k) / axis.spacing(), 1.0);
      const auto touches = [&](int wall) {
        const double arrived = between[wall] - 2 * before[wall];
        return options_.open[wall] && (edges[wall] * width > kMostAtWall || arrived * width > kMostAtWallBetweenRows);
      };
      if ((seen || moved) && (touches(2 * k) || touches(2 * k + 1))) {
        const double reach = 6 * deviation(k) + (axis.upper - axis.lower) / 4;
        warning = where() + "the density has reached the edge of the grid. Widen it to about [" +
                  to_text(std::min(axis.lower, mean_[k] - reach)) + ", " +
                  to_text(std::max(axis.upper, mean_[k] + reach)) +
                  "], or say that the walls are real with walls=\"reflecting\".";
      } else if (seen && moved && built_on_noise(k) > 0.1) {
        warning = where() + "the observation lies far out in a tail that the grid does not resolve." + finer();
      } else if (seen && moved && deviation(k) < 1.5 * axis.spacing() &&
                 resolution(team, generator, belief_.data(), k).unresolved > kMostUnresolved) {
        warning = where() + "the density is hardly wider than a cell." + finer();
      } else if (seen && !moved && deviation(k) < 0.55 * axis.spacing() && is_spread(predicted_)) {
        warning = where() + "the observation is sharper than a cell." + finer();
      } else if (moved && density_.spatial_error[k] > kMostError) {
        warning = where() + "the grid is too coarse for the density's motion." + finer();
      } else if (density_.subgrid.by_axis[k] > kMostError) {
        warning = where() + "the model has features within a cell. Use cells that are narrower than those.";
      }
      // A row corrects old errors along with everything else.
      if (seen) density_.spatial_error[k] *= 0.5;
    }
  }

  /// Whether a belief is more than a point start.
  bool is_spread(const Buffer& belief) const {
    return std::ranges::count_if(belief, [](double p) { return p > 0; }) > 1 << grid_.dim;
  }

  FilterSetup setup_;
  std::shared_ptr<const Plan> plan_;
  const Grid& grid_ = plan_->grid;
  GridOptions options_;
  std::vector<double> params_;
  Lazy stepper_;
  DensityState density_;
  GridLikelihood likelihood_;
  Buffer belief_, predicted_, weights_;
  std::array<double, kMostAxes> mean_{};
  std::array<double, kMostAxes * kMostAxes> cov_{};
  /// The mass beside each wall at the last row.
  std::array<double, 2 * kMostAxes> last_edges_{};
  bool moved_ = false;
  std::vector<Leg> legs_;
  std::deque<Row> past_;
  double row_time_ = 0;
  std::vector<double> row_inputs_;
};

}  // namespace

FilterPlan<const double*> grid_plan(const FilterSetup& setup, const Grid& grid, const GridOptions& options) {
  return plan_of(GridFilter(setup, grid, options));
}

}  // namespace driftwell
