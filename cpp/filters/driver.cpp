#include "filters/driver.hpp"

#include "core/errors.hpp"
#include "core/linalg.hpp"

namespace driftwell {
namespace {

constexpr const char* kInterrupted = "a prediction failed or was interrupted. Start a new filter.";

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
      has_normal_errors(!setup.system->log_likelihood),
      events(std::ssize(setup.system->jumps.events)) {
  if (setup.dt == kInfinity && setup.system->depends_on_time())
    breakpoints.emplace(*setup.system, std::nullopt, Breakpoints::kFineWidth);
}

std::vector<Exprs> resets_of(Terms& terms) {
  const Jumps& jumps = terms.system.jumps;
  if (jumps.totals.empty() && jumps.events.empty()) return {};
  std::vector<Exprs> resets{terms.x};
  for (const Index total : jumps.totals) resets[0][total] = terms.graph.zero();
  for (const Event& event : jumps.events) resets.push_back(terms.call(event.reset, terms.x, terms.t));
  return resets;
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
    : filter_(std::move(filter)), inputs_(inputs), row_inputs_(std::move(inputs)), time_(time), last_row_(time) {}

Stream::Stream(const Stream& other)
    : filter_(other.filter_->clone()),
      inputs_(other.inputs_),
      row_inputs_(other.row_inputs_),
      time_(other.time_),
      last_row_(other.last_row_),
      log_likelihood_(other.log_likelihood_),
      interrupted_(other.interrupted_),
      holds_totals_(other.holds_totals_),
      innovations_(other.innovations_) {}

void Stream::transfer(Archive archive) {
  if (interrupted_) throw NumericalError(time_, kInterrupted);
  archive("time", time_);
  archive("last_row", last_row_);
  archive("inputs", inputs_);
  if (archive.reads()) row_inputs_ = inputs_;
  archive("log_likelihood", log_likelihood_);
  archive("holds_totals", holds_totals_);
  holds_totals_ &= filter_->has_totals;
  innovations_.transfer(archive.within("innovations"));
  filter_->transfer(archive.within("filter"));
}

void Stream::rewind() {
  filter_->rewind();
  time_ = last_row_;
  inputs_ = row_inputs_;
  interrupted_ = false;
}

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
  if (interrupted_) throw NumericalError(time_, kInterrupted);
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
  if (const char* const cause =
          report.predicted && filter_->advice ? innovations_.take(*filter_, y, report, log_density) : nullptr)
    filter_->warning += (filter_->warning.empty() ? "By t = " : " By t = ") + to_text(time_) + cause + filter_->advice;
  last_row_ = time_;
  if (!inputs_.empty()) row_inputs_ = inputs_;
  holds_totals_ = filter_->has_totals;
  log_likelihood_ += log_density;
  return log_density;
}

void Stream::run(const Timeline& timeline, const double* y, const Report& report, double* log_density, Context context,
                 double share, std::optional<Index> lag) {
  const Sizes sizes = filter_->sizes;
  std::vector<Report> kept;
  const auto look_back = [&](Index row) {
    const bool is_last = row + 1 == timeline.saved;
    if (row < *lag && !is_last) return;
    kept.assign(std::min(row, *lag) + 1, {});
    for (Index k = 0; k < (is_last ? std::ssize(kept) : 1); ++k)
      kept[k] = report.at(row + 1 - std::ssize(kept) + k, sizes);
    filter_->smooth(kept, context);
    for (Index k = 0; k < (is_last ? std::ssize(kept) : 1); ++k) filter_->forget_row();
  };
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
      if (lag) look_back(row);
    }
    context.pacer.tick(filter_->cost, share);
  }
}

std::string run_batches(Stream& prior, const Timeline& timeline, const Batches& batches, Index threads,
                        Monitor& monitor) {
  const Index rows = timeline.saved;
  const Sizes sizes = prior.filter().sizes;
  threads = Index(std::clamp(prior.filter().cost * double(rows * batches.series) / kThreadCost, 1.0, double(threads)));
  // Threads go to whole series if there are several, and otherwise to the filter.
  Team outer(std::min(threads, batches.series), monitor);
  std::vector<std::string> warnings(batches.series);
  std::vector<Pacer> pacers(outer.size(), Pacer(monitor));
  outer.for_each(batches.series, [&](Index series, Index worker) {
    Team inner(batches.series == 1 ? threads : 1, monitor);
    Pacer pacer = pacers[worker];
    Asked asked = *batches.report.asked;
    asked.series += series;
    Report report = batches.report.at(series * rows, sizes);
    report.asked = &asked;
    std::optional<Stream> copy;
    Stream& stream = batches.series == 1 ? prior : copy.emplace(prior);
    stream.filter().script = batches.scripts.empty() ? nullptr : &batches.scripts[series];
    stream.run(timeline, batches.y + series * rows * sizes.outputs, report, batches.log_density + series * rows,
               {inner, pacer}, 1.0 / double(batches.series), batches.lag);
    stream.filter().script = nullptr;
    warnings[series] = std::exchange(stream.filter().warning, "");
    pacers[worker] = pacer;
  });
  const auto first = std::ranges::find_if(warnings, [](const std::string& warning) { return !warning.empty(); });
  return first == warnings.end() ? "" : *first;
}

}  // namespace driftwell
