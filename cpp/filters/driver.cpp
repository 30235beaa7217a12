#include "filters/driver.hpp"

#include "core/errors.hpp"
#include "core/linalg.hpp"

namespace driftwell {
namespace {

void set_spread(ConstMatrixRef root, Index size, double* cov) {
  Eigen::Map<Matrix> out(cov, size, size);
  multiply_transposed(root.leftCols(size), root.leftCols(size), out);
  out.triangularView<Eigen::StrictlyUpper>() = out.transpose();
}

}  // namespace

Filter::Filter(const FilterSetup& setup)
    : sizes{setup.dim, setup.shown, setup.system->outputs(), 0, setup.system->count(Arg::inputs)},
      periods(setup.system->periods),
      needs_interval(setup.system->obs_white),
      has_totals(!setup.system->jumps.totals.empty()),
      events(std::ssize(setup.system->jumps.events)) {
  if (setup.dt == kInfinity && setup.system->depends_on_time())
    breakpoints.emplace(*setup.system, std::nullopt, Breakpoints::kFineWidth);
}

void Report::set_belief(const Sizes& sizes, const double* centre, ConstMatrixRef root) const {
  if (mean) std::copy_n(centre, sizes.shown, mean);
  for (Index k = 0; std && k < sizes.shown; ++k) std[k] = root.col(k).norm();
  if (cov) set_spread(root, sizes.dim, cov);
}

void Report::set_prediction(ConstVectorRef centre, ConstMatrixRef root) const {
  if (predicted) std::copy_n(centre.data(), centre.size(), predicted);
  for (Index k = 0; predicted_var && k < centre.size(); ++k) predicted_var[k] = root.col(k).squaredNorm();
  if (predicted_cov) set_spread(root, centre.size(), predicted_cov);
}

Stream::Stream(std::shared_ptr<Filter> filter, double time, std::vector<double> inputs)
    : filter_(std::move(filter)), inputs_(std::move(inputs)), time_(time), last_row_(time) {}

Stream::Stream(const Stream& other)
    : filter_(other.filter_->clone()),
      inputs_(other.inputs_),
      time_(other.time_),
      last_row_(other.last_row_),
      log_likelihood_(other.log_likelihood_),
      interrupted_(other.interrupted_),
      holds_totals_(other.holds_totals_) {}

void Stream::check(double time, const double* y) const {
  if (!(time >= time_ && time < kInfinity)) {
    throw std::invalid_argument("t is " + to_text(time) + ", but the filter has reached " + to_text(time_) +
                                ". Times may repeat, but not fall.");
  }
  for (Index k = 0; k < filter_->sizes.outputs; ++k) {
    if (std::isinf(y[k]))
      throw std::invalid_argument("y is infinite at t = " + to_text(time) + ". Mark a missing value with NaN.");
    if (filter_->needs_interval && time == last_row_ && !std::isnan(y[k])) {
      throw std::invalid_argument(
          "y has a value at t = " + to_text(time) +
          ", where no interval ends, but White observation noise is averaged "
          "over the interval before each row. Give an earlier t0, make the row NaN, or use Independent noise.");
    }
  }
}

void Stream::advance(double time, const double* u, Context context) {
  if (interrupted_) throw NumericalError(time_, "a prediction failed or was interrupted. Start a new filter.");
  if (std::exchange(holds_totals_, false)) fire(Filter::kTotals, context);
  if (time > time_) {
    interrupted_ = true;
    if (filter_->breakpoints) {
      for (const double stop : filter_->breakpoints->between(time_, time, inputs_.data()))
        filter_->predict(std::exchange(time_, stop), stop, inputs_.data(), context);
    }
    filter_->predict(time_, time, inputs_.data(), context);
    interrupted_ = false;
    time_ = time;
  }
  for (std::size_t k = 0; u && k < inputs_.size(); ++k) inputs_[k] = u[k];
}

void Stream::fire(Index event, Context context) {
  expect(event >= Filter::kTotals && event < filter_->events, "known events");
  interrupted_ = true;
  filter_->fire(event, time_, inputs_.data(), context);
  interrupted_ = false;
}

double Stream::update(const double* y, const Report& report, Context context, Index ahead, const double* later) {
  const double log_density =
      filter_->update({time_, time_ - last_row_, y, inputs_.data(), ahead, later}, report, context);
  last_row_ = time_;
  holds_totals_ = filter_->has_totals;
  log_likelihood_ += log_density;
  return log_density;
}

void Stream::run(const Timeline& timeline, const double* y, const Report& report, double* log_density, Context context,
                 double share) {
  const Sizes sizes = filter_->sizes;
  std::vector<double> times;
  for (Index knot = 0; knot < timeline.size(); ++knot) {
    if (timeline.rows[knot] >= 0) times.push_back(timeline.knots[knot]);
  }
  share /= double(timeline.size());
  for (Index knot = 0; knot < timeline.size(); ++knot) {
    const Index row = timeline.rows[knot];
    if (row >= 0) check(timeline.knots[knot], y + row * sizes.outputs);
    advance(timeline.knots[knot], timeline.inputs_at(knot), context);
    for (const auto& due : timeline.due_at(knot)) fire(due.second, context);
    if (row >= 0) {
      log_density[row] = update(y + row * sizes.outputs, report.at(row, sizes), context, std::ssize(times) - row - 1,
                                times.data() + row + 1);
    }
    context.pacer.tick(filter_->cost, share);
  }
}

std::string run_batches(Filter& prior, const Timeline& timeline, const Batches& batches, bool smooth, Index threads,
                        Monitor& monitor) {
  const Index rows = timeline.saved;
  threads = Index(std::clamp(prior.cost * double(rows * batches.series) / kThreadCost, 1.0, double(threads)));
  // Threads go to whole series if there are several, and otherwise to the filter.
  Team outer(std::min(threads, batches.series), monitor);
  std::vector<std::string> warnings(batches.series);
  std::vector<Pacer> pacers(outer.size(), Pacer(monitor));
  outer.for_each(batches.series, [&](Index series, Index worker) {
    Team inner(batches.series == 1 ? threads : 1, monitor);
    Pacer pacer = pacers[worker];
    const Context context{inner, pacer};
    const Report report = batches.report.at(series * rows, prior.sizes);
    const std::shared_ptr<Filter> borrowed(std::shared_ptr<void>(), &prior);
    Stream stream(batches.series == 1 ? borrowed : prior.clone(), timeline.knots[0],
                  {timeline.inputs_at(0), timeline.inputs_at(1)});
    stream.run(timeline, batches.y + series * rows * prior.sizes.outputs, report, batches.log_density + series * rows,
               context, 1.0 / double(batches.series));
    if (smooth) stream.filter().smooth(report, context);
    warnings[series] = stream.filter().warning;
    pacers[worker] = pacer;
  });
  const auto first = std::ranges::find_if(warnings, [](const std::string& warning) { return !warning.empty(); });
  return first == warnings.end() ? "" : *first;
}

}  // namespace driftwell
