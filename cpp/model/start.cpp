#include "model/start.hpp"

namespace driftwell {

Index chosen_sample(StreamKey key, Index index, Index count, Index total) {
  const Index left_over = total % count, stratum = index - (total - left_over);
  if (stratum < 0 || stratum >= left_over) return index % count;
  const double share = (double(stratum) + uniform(key, index)) / double(left_over);
  return std::min(Index(share * double(count)), count - 1);
}

void Start::draw(StreamKey key, std::span<const std::uint64_t> indices, Normals& normals, double* rows) const {
  const Index width = std::ssize(indices);
  RowMatrixMap state(rows, dim(), width);
  for (Index i = 0; i < width; ++i)
    state.col(i) = points.row(points.rows() > 1 ? chosen_sample(key, Index(indices[i]), points.rows(), total) : 0);
  if (root.size() == 0) return;
  Eigen::RowVectorXd draws(width);
  normals.restart(key, indices);
  for (Index k = 0; k < dim(); ++k) {
    normals.fill(draws.data(), width / normals.width());
    if (root.cols() == 1) {
      state.row(k) += root(k, 0) * draws;
    } else {
      for (Index j = 0; j < dim(); ++j) state.row(j) += root(j, k) * draws;
    }
  }
}

}  // namespace driftwell
