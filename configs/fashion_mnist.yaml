# A network with two convolutions a block, from scratch. docs/benchmarks.md has the result.
#   regcli train configs/fashion_mnist.yaml
data: {source: fashion_mnist, val: 0.05}
model: {name: cnn, width: 32, depth: 3, convolutions: 2, mirror: true}
train: {epochs: 10, start_size: 0.72, batch_size: 256, optimizer: muon, learning_rate: 0.015, schedule: linear, metric: loss}
regularizers:
  batch_norm: true
  weight_decay: 0.2
  label_smoothing: 0.1
  augmentation: {flip: 0.5, shift: 0.06, erase: 0.1}
