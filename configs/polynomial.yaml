# The textbook case of overfitting: a polynomial of degree 10 through a dozen noisy points.
#   regcli train configs/polynomial.yaml                        # validation RMSE 0.56 at the last epoch
#   regcli train configs/polynomial.yaml regularizers.l2=0.01   # 0.32 at the best epoch; the noise alone gives 0.30
# `regcli report` draws the fitted curves.
data: {source: curve, limit: 12, split_seed: 1}
model: {name: polynomial, depth: 10}
train: {epochs: 2000, batch_size: 12, learning_rate: 0.1}
