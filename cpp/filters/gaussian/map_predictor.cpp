#include "core/linalg.hpp"
#include "filters/coefficients.hpp"
#include "filters/gaussian/predictors.hpp"

namespace driftwell {
namespace {

class MapPredictor : public Predictor {
 public:
  MapPredictor(std::shared_ptr<const System> system, Terms& terms, const Exprs& next, const Exprs& noise, double period,
               bool linearised)
      : system_(std::move(system)),
        size_(system_->dim()),
        noises_(std::ssize(noise) / size_),
        period_(period),
        by_points_(!linearised && dependence(next, terms.x) > Dependence::affine),
        level_(terms, by_points_ ? Exprs{} : next),
        slopes_(terms, by_points_ ? Exprs{} : jacobian(next, terms.x)),
        noise_(terms, noise),
        at_points_(terms, by_points_ ? next : Exprs{}, 2 * size_ + 1) {}

  std::unique_ptr<Predictor> clone() const override { return std::make_unique<MapPredictor>(*this); }

  void load(Params params) override {
    for (Coefficients* part : {&level_, &slopes_, &noise_}) part->load(params);
    at_points_.load(params);
  }

  bool repeat(double from, double to, const double* u, Vector& mean) override {
    if (by_points_ || std::round((to - from) / period_) != 1) return false;
    if (slopes_.refresh(mean.data(), from, u) | noise_.refresh(mean.data(), from, u)) return false;
    move_mean(mean, from, u, mean);
    return true;
  }

  void advance(double from, double to, const double* u, const Belief& belief, Image& image, Pacer& pacer,
               const Absorb& absorb) override {
    const Index steps = period_ > 0 ? Index(std::round((to - from) / period_)) : 1;
    for (Index k = 0; k < steps; ++k) {
      const double now = from + double(k) * period_;
      by_points_ ? map_points(belief, now, u, image) : map_linearly(belief, now, u, image);
      noise_.refresh(belief.mean.data(), now, u);
      image.rest.conservativeResize((by_points_ ? size_ : 0) + noises_, size_);
      image.rest.bottomRows(noises_) = noise_.matrix(noises_, size_);
      absorb(now + period_);
      pacer.tick(double(size_ * size_ * size_) + 100);
    }
  }

  Matrix carried(const Matrix& rows) override { return rows.lazyProduct(slopes_.matrix(size_, size_)); }

 private:
  void move_mean(const Vector& mean, double now, const double* u, Vector& moved) {
    level_.refresh(mean.data(), now, u);
    moved = ConstVectorMap(level_.values(), size_);
  }

  void map_linearly(const Belief& belief, double now, const double* u, Image& image) {
    move_mean(belief.mean, now, u, image.mean);
    slopes_.refresh(belief.mean.data(), now, u);
    image.slope.resize(size_, size_);
    multiply(belief.root, slopes_.matrix(size_, size_), image.slope);
  }

  void map_points(const Belief& belief, double now, const double* u, Image& image) {
    Matrix points(2 * size_ + 1, size_), values(points.rows(), size_);
    const Vector radii = place_points(belief.mean, belief.root, *system_, points);
    at_points_(points, now, u, values);
    summarise_points(values, radii, image);
  }

  std::shared_ptr<const System> system_;
  Index size_, noises_;
  double period_;
  bool by_points_;
  Coefficients level_, slopes_, noise_;
  PointMap at_points_;
};

}  // namespace

std::unique_ptr<Predictor> map_predictor(std::shared_ptr<const System> system, Terms& terms, const Exprs& next,
                                         const Exprs& noise, double period, bool linearised) {
  return std::make_unique<MapPredictor>(std::move(system), terms, next, noise, period, linearised);
}

}  // namespace driftwell
