// The belief is Gaussian in the state, the causes and the derivatives of the noises. A sweep fits the flow and the
// outputs again across the smoothed beliefs, which are far narrower than the filtered ones, and filters the window
// anew.
#include "filters/generalised/memory.hpp"

#include <deque>

#include "core/linalg.hpp"
#include "filters/gaussian/smoother.hpp"
#include "filters/generalised/linearisation.hpp"
#include "generalised/flow.hpp"

namespace driftwell {
namespace {

/// A fit whose bend is under the first is left alone. A sweep waits until the bends of new fits add up to the second.
constexpr double kLeastBend = 1e-2, kBendToSweep = 0.9;
constexpr int kSmoothingSweeps = 2;

/// The model's states and their derivatives along the flow, order by order.
Exprs zigzag_of(Terms& terms, Index dim, Index order) {
  const Motion still(order, Exprs(terms.x.size(), terms.graph.zero()));
  Exprs coords;
  for (const Exprs& each : zigzag(terms.drift(terms.x, terms.t), terms.x, terms.t, still,
                                  terms.system.drift.is_opaque() ? Flow::local : Flow::exact))
    coords = join({coords, slice(each, 0, dim)});
  return coords;
}

class Memory : public Filter {
 public:
  Memory(const FilterSetup& setup, Terms& terms, const MemoryOptions& options)
      : Filter(setup),
        options_(options),
        smoothing_(setup.smoothing),
        size_(setup.system->dim()),
        coloured_(std::in_place, setup, Terms(*setup.system)),
        coords_(terms, zigzag_of(terms, setup.dim, options.order), 2 * size_ + 1) {
    if (options.white)
      white_.emplace(FilterSetup{options.white, setup.dim, setup.dim, setup.dt, false}, Terms(*options.white));
    sizes.extras = 2 + coords_.results() * (2 + options.keep_cov * coords_.results());
    cost = double(4 * (size_ + sizes.outputs) * size_ * size_) + 1e4;
    advice = "Check the model and the prior, or leave method out if one Gaussian cannot hold the belief.";
  }

  void start(Params params, const MemoryStart& given) {
    coloured_->load(params);
    coords_.load(params);
    if (white_) white_->load(params.first(options_.white->count(Arg::params)));
    triangulariser_.stack(size_, size_) = given.prior.root;
    belief_ = {given.prior.mean, triangulariser_.reduce()};
    hidden_ = belief_.root.bottomRightCorner(size_ - sizes.dim, size_ - sizes.dim);
    reach_ = given.reach;
    links_.end_row();
  }

  std::unique_ptr<Filter> clone() const override { return std::make_unique<Memory>(*this); }

  // Which noises count as white hangs on the next row's interval, so the steps wait for it.
  void predict(double from, double to, const double* u, Context) override {
    legs_.push_back({from, to, {u, u + sizes.inputs}});
  }

  double update(const Observation& given, const Report& report, Context context) override {
    if (white_ && !rows_.empty()) choose_noises(given.interval, context.pacer);
    Row row{legs_, given.time, given.interval, {given.y, given.y + sizes.outputs}, {given.u, given.u + sizes.inputs}};
    const Evidence evidence = filter(row, belief_, links_, true, report, context.pacer);
    legs_.clear();
    unswept_ += row.move.bend + row.seen.bend;
    rows_.push_back(std::move(row));
    if (++held_ > options_.window) {
      --held_;
      links_.forget_row();
    }
    if (!smoothing_ && std::ssize(rows_) > held_) rows_.pop_front();
    if (decide(unswept_ > kBendToSweep)) {
      unswept_ = 0;
      sweep(rows_, held_, links_, belief_, context.pacer);
    }
    write(belief_, rows_.back(), report);
    if (report.extras) {
      report.extras[0] = -evidence.log_density;
      report.extras[1] = evidence.accuracy;
    }
    return evidence.log_density;
  }

  void smooth(std::span<const Report> reports, Context context) override {
    // A copy's steps adapt, and the filter must go on as if it had not smoothed.
    const Lineariser kept = model();
    const Index count = std::ssize(reports);
    std::deque<Row> rows(rows_.end() - count, rows_.end());
    GaussianSmoother links;
    Belief last = refilter(rows, count, links, false, context.pacer);
    for (int k = 0; k < kSmoothingSweeps && count > held_; ++k) sweep(rows, count, links, last, context.pacer);
    (is_white_ ? white_ : coloured_).emplace(kept);
    if (reports[0].draws) {
      links.forget_row();
      return links.smooth(last, {}, kept.system(), sizes, reports, context.pacer);
    }
    const std::vector<Belief> beliefs = links.smoothed(last, context.pacer);
    for (Index k = 0; k < count; ++k) write(beliefs[k + 1], rows[k], reports[k]);
    unsmoothed_ = count;
  }
  void forget_row() override {
    for (--unsmoothed_; std::ssize(rows_) > std::max(held_, unsmoothed_);) rows_.pop_front();
  }

  void transfer(Archive archive) override {
    // The belief itself is for other methods to start from. The rows decide it here.
    Belief whole = with_hidden(belief_);
    archive("mean", whole.mean);
    archive("root", whole.root);
    archive("unswept", unswept_);
    archive("is_white", is_white_);
    archive("has_close_rows", has_close_rows_);
    Archive::require(white_ || !is_white_, "is_white");
    coloured_->transfer(archive.within("coloured"));
    if (white_) white_->transfer(archive.within("white"));
    std::deque<Row> rows(rows_.end() - held_, rows_.end());
    archive.length("rows", rows, options_.window);
    for (Index k = 0; Row& row : rows) transfer_row(row, archive.within("row", k++));
    transfer_legs(legs_, archive);
    if (!archive.reads()) return;
    rows_ = std::move(rows);
    held_ = std::ssize(rows_);
    Monitor idle;
    Pacer pacer(idle);
    belief_ = held_ ? refilter(rows_, held_, links_, false, pacer) : whole;
  }

 private:
  struct Row {
    /// From the row before.
    std::vector<Leg> legs;
    double time, interval;
    std::vector<double> y, inputs;
    /// The belief before those legs, and the fits of the flow and of the outputs.
    Belief before = {};
    AffineFit move = {}, seen = {};
  };
  struct Evidence {
    double log_density, accuracy;
  };

  Lineariser& model() { return *(is_white_ ? white_ : coloured_); }

  bool decide(bool choice) const {
    if (script) script->decide(choice);
    return choice;
  }

  void transfer_legs(std::vector<Leg>& legs, Archive archive) const {
    archive.length("legs", legs, 10'000'000);
    for (Index k = 0; Leg& leg : legs) {
      const Archive own = archive.within("leg", k++);
      leg.inputs.resize(sizes.inputs);
      own("from", leg.from);
      own("to", leg.to);
      own("inputs", leg.inputs);
    }
  }

  void transfer_row(Row& row, Archive archive) {
    const Index size = model().system().dim();
    row.y.resize(sizes.outputs);
    row.inputs.resize(sizes.inputs);
    row.before.mean.resize(size);
    row.before.root.resize(size, size);
    transfer_legs(row.legs, archive);
    archive("time", row.time);
    archive("interval", row.interval);
    archive("y", row.y);
    archive("inputs", row.inputs);
    archive("mean", row.before.mean);
    archive("root", row.before.root);
    row.move.transfer(archive.within("move"), size, size);
    row.seen.transfer(archive.within("seen"), size, sizes.outputs);
  }

  /// Where noises are taken as white, their hidden states have their prior.
  Belief with_hidden(const Belief& belief) const {
    if (belief.mean.size() == size_) return belief;
    Belief whole{Vector::Zero(size_), Matrix::Zero(size_, size_)};
    whole.mean.head(sizes.dim) = belief.mean;
    whole.root.topLeftCorner(sizes.dim, sizes.dim) = belief.root;
    whole.root.bottomRightCorner(hidden_.rows(), hidden_.cols()) = hidden_;
    return whole;
  }

  void choose_noises(double interval, Pacer& pacer) {
    has_close_rows_ |= interval < reach_;
    if (std::exchange(is_white_, !has_close_rows_) == is_white_) return;
    Belief& first = rows_.front().before;
    first = is_white_ ? Belief{first.mean.head(sizes.dim), first.root.topLeftCorner(sizes.dim, sizes.dim)}
                      : with_hidden(first);
    belief_ = refilter(rows_, std::ssize(rows_), links_, true, pacer);
    for (Index k = held_; k < std::ssize(rows_); ++k) links_.forget_row();
  }

  /// Takes a belief through a row. If that throws, the belief is unchanged.
  Evidence filter(Row& row, Belief& belief, GaussianSmoother& links, bool fits, const Report& report, Pacer& pacer) {
    Lineariser& own = model();
    row.before = belief;
    if (fits) row.move = own.flow(row.legs, belief, script, pacer);
    const Image moved = row.move(belief);
    Belief next{moved.mean, links.link(belief, moved, {}, {}, true)};
    try {
      confine(next.mean);
      if (fits) row.seen = own.outputs(row.time, row.inputs.data(), next);
      const Evidence evidence = condition(next, row, report);
      links.end_row();
      belief = std::move(next);
      return evidence;
    } catch (...) {
      links.drop_link();
      throw;
    }
  }

  Evidence condition(Belief& belief, Row& row, const Report& report) {
    ObservationNoise& errors = model().errors;
    const Image seen = row.seen(belief);
    errors.read({row.time, row.interval, row.y.data(), row.inputs.data()}, belief.mean.data());
    const Index size = belief.mean.size(), count = errors.count(), curved = seen.rest.rows();
    if (report.predicted) {
      report.set_prediction(seen.mean, (Matrix(size + curved, sizes.outputs) << seen.slope, seen.rest).finished());
      errors.widen(report);
    }
    StridedRows stack = triangulariser_.stack(size + curved + count, count + size);
    Vector innovation(count), floors(count);
    stack.topRightCorner(size, size) = belief.root;
    stack.bottomLeftCorner(count, count) = errors.root();
    row.seen.bend = 0;
    for (Index k = 0; k < count; ++k) {
      const Index output = errors.seen()[k];
      stack.col(k).head(size) = seen.slope.col(output);
      stack.col(k).segment(size, curved) = seen.rest.col(output);
      innovation[k] = wrapped(row.y[output] - seen.mean[output], periods[output]);
      floors[k] = errors.root()(k, k) > 0 ? 0 : kRounding * (stack.col(k).norm() + std::abs(seen.mean[output]));
      row.seen.bend += false_share(seen.rest.col(output), seen.slope.col(output).tail(size - sizes.dim),
                                   std::pow(errors.deviations()[output], 2));
    }
    const StridedRows joint = triangulariser_.reduce(floors);
    const Matrix root = joint.topLeftCorner(count, count), gain = joint.topRightCorner(count, size);
    if (whiten(root, innovation.data(), floors.data()) > 1e5)
      throw NumericalError(row.time, "an exact observation contradicts what is exactly known. Give it some variance.");
    add_transposed_product(gain, innovation.data(), belief.mean.data());
    belief.root = joint.bottomRightCorner(size, size);
    confine(belief.mean);

    const auto log_scale = [](const Matrix& factor) {
      const auto pivots = factor.diagonal().array();
      return -(pivots > 0).select(pivots.log() + std::log(2 * std::numbers::pi) / 2, 0.0).sum();
    };
    Evidence evidence{log_scale(root) - innovation.squaredNorm() / 2, kNaN};
    if (!report.extras) return evidence;
    // The whitened errors are `shares` times the whitened innovation, and keep the rest of their unit variance.
    Matrix shares = errors.root();
    whiten_rows(root, shares);
    const double rank = double((errors.root().diagonal().array() > 0).count());
    evidence.accuracy =
        log_scale(errors.root()) - (shares.lazyProduct(innovation).squaredNorm() + rank - shares.squaredNorm()) / 2;
    return evidence;
  }

  void confine(Vector& mean) {
    const System& system = model().system();
    for (Index k = 0; k < sizes.dim; ++k) mean[k] = std::clamp(mean[k], system.lower[k], system.upper[k]);
  }

  /// Through the last `count` rows. The links get an empty row first, for the belief before them.
  Belief refilter(std::deque<Row>& rows, Index count, GaussianSmoother& links, bool fits, Pacer& pacer) {
    links = {};
    links.end_row();
    Belief belief = rows.end()[-count].before;
    for (auto row = rows.end() - count; row != rows.end(); ++row) {
      filter(*row, belief, links, fits, {}, pacer);
      pacer.tick(cost / 8);
    }
    return belief;
  }

  /// One Gauss-Newton step on the action of the last `count` rows.
  void sweep(std::deque<Row>& rows, Index count, GaussianSmoother& links, Belief& last, Pacer& pacer) {
    const auto first = rows.end() - count;
    const auto is_bent = [](const Row& row) { return std::max(row.move.bend, row.seen.bend) > kLeastBend; };
    if (decide(std::none_of(first, rows.end(), is_bent))) return;
    const std::vector<Belief> beliefs = links.smoothed(last, pacer);
    for (Index k = 0; k < count; ++k) {
      Row& row = first[k];
      const bool moves = decide(row.move.bend > kLeastBend), sees = decide(row.seen.bend > kLeastBend);
      try {
        if (moves) row.move = model().flow(row.legs, beliefs[k], script, pacer);
        if (sees) row.seen = model().outputs(row.time, row.inputs.data(), beliefs[k + 1]);
      } catch (const NumericalError&) {  // the earlier fit stands
      }
    }
    last = refilter(rows, count, links, false, pacer);
  }

  void write(const Belief& belief, const Row& row, const Report& report) {
    Vector mean = belief.mean;
    confine(mean);
    report.set_belief(sizes, mean.data(), belief.root);
    if (!report.extras) return;
    const Index count = coords_.results();
    const Belief whole = with_hidden(belief);
    Matrix points(2 * size_ + 1, size_), values(points.rows(), count);
    const Vector radii = place_points(whole.mean, whole.root, coloured_->system(), points);
    coords_(points, row.time, row.inputs.data(), values);
    Image image;
    summarise_points(values, radii, image);
    image.mean.head(sizes.dim) = mean.head(sizes.dim);
    double* const out = report.extras + 2;
    Report{out, out + count, options_.keep_cov ? out + 2 * count : nullptr}.set_belief(
        {count, count, 0}, image.mean.data(), (Matrix(2 * size_, count) << image.slope, image.rest).finished());
  }

  MemoryOptions options_;
  bool smoothing_;
  Index size_;
  std::optional<Lineariser> coloured_, white_;
  bool is_white_ = false, has_close_rows_ = false;
  double reach_ = 0, unswept_ = 0;
  Matrix hidden_;
  PointMap coords_;

  Belief belief_;
  std::vector<Leg> legs_;
  /// The last `held_` are the window, and `links_` joins them. A smoother keeps earlier ones.
  std::deque<Row> rows_;
  Index held_ = 0, unsmoothed_ = 0;
  GaussianSmoother links_;
  Triangulariser triangulariser_;
};

}  // namespace

FilterPlan<MemoryStart> memory_plan(const FilterSetup& setup, const MemoryOptions& options) {
  Terms terms(*setup.system);
  return plan_of(Memory(setup, terms, options));
}

}  // namespace driftwell
