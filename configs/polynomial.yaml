# The textbook image of overfitting: a polynomial of degree 10 through a dozen noisy points.
#   regcli train configs/polynomial.yaml                        # validation RMSE 0.56 at the last epoch
#   regcli train configs/polynomial.yaml regularizers.l2=0.01   # 0.33; the noise alone gives 0.30
# Each takes about 2 s. `regcli report` draws the curves. Over split seeds 0 to 4, the means are 0.44 and 0.35.
data: {source: curve, limit: 12, split_seed: 1}
model: {name: polynomial, depth: 10}
train: {epochs: 2000, batch_size: 12, learning_rate: 0.1}
