#include "generalised/flow.hpp"

namespace driftwell {

GeneralisedFlow::GeneralisedFlow(const Exprs& values, const Exprs& variables, Flow flow)
    : values_(values), variables_(variables) {
  if (flow == Flow::exact) taylor_.emplace(values, variables);
}

Exprs GeneralisedFlow::next(const Exprs& derivatives) {
  if (!taylor_) return directional_derivative(values_, variables_, derivatives);
  factorial_ *= ++order_;
  return factorial_ * taylor_->next(1 / factorial_ * derivatives);
}

Motion with_time(Motion motion, Expr time) {
  if (motion.size() == 1) motion.emplace_back(motion[0].size(), time.graph->zero());
  for (std::size_t k = 0; k < motion.size(); ++k) motion[k].push_back(k == 0 ? time : time.graph->constant(k == 1));
  return motion;
}

Motion generalised(const Exprs& values, const Motion& motion, Index count, Flow flow) {
  if (values.empty() || count == 0) return Motion(count);
  const Exprs still(motion[0].size(), values[0].graph->zero());
  GeneralisedFlow orders(values, motion[0], flow);
  Motion results{values};
  for (Index k = 1; k < count; ++k) results.push_back(orders.next(k < std::ssize(motion) ? motion[k] : still));
  return results;
}

std::vector<Gradient> generalised_jacobian(const Exprs& values, const Motion& motion, Index count, Flow flow,
                                           Index columns) {
  const std::vector<Gradient> pattern = sparse_jacobian(values, slice(motion[0], 0, columns));
  Exprs entries;
  for (const Gradient& row : pattern) {
    for (const Partial& entry : row) entries.push_back(entry.value);
  }
  const Motion slopes = generalised(entries, motion, flow == Flow::exact ? count : 1, flow);
  std::vector<Gradient> rows(count * pattern.size());
  for (Index i = 0; i < count; ++i) {
    double binomial = 1;
    for (Index k = 0; k <= i && k < std::ssize(motion); binomial = binomial * double(i - k) / double(k + 1), ++k) {
      if (i - k >= std::ssize(slopes)) continue;
      const Expr* slope = slopes[i - k].data();
      for (std::size_t r = 0; r < pattern.size(); ++r) {
        for (const Partial& entry : pattern[r]) {
          const Expr value = binomial * *slope++;
          if (!value.is_zero()) rows[i * pattern.size() + r].push_back({k * columns + entry.column, value});
        }
      }
    }
  }
  return rows;
}

Motion zigzag(const Exprs& drift, const Exprs& x, Expr time, const Motion& noise, Flow flow) {
  GeneralisedFlow orders(drift, join({x, {time}}), flow);
  Motion motion{x};
  for (std::size_t k = 0; k < noise.size(); ++k) {
    motion.push_back((k == 0 ? drift : orders.next(join({motion[k], {time.graph->constant(k == 1)}}))) + noise[k]);
  }
  return motion;
}

Exprs stacked(const Motion& motion) {
  Exprs all;
  for (const Exprs& order : motion) all.insert(all.end(), order.begin(), order.end());
  return all;
}

}  // namespace driftwell
