# From scratch, on 1,800 photos. The 1,000 in validation/ are the test set. docs/benchmarks.md has the result.
#   regcli train configs/cats_and_dogs.yaml
data: {source: folder, path: ../data/cats_and_dogs/train, val: 0.1, test: ../data/cats_and_dogs/validation, image_size: 128}
model: {name: cnn, width: 16, depth: 5, convolutions: 2, stride: 2, mirror: true}
train: {epochs: 80, start_size: 0.5, batch_size: 64, optimizer: muon, learning_rate: 0.02, schedule: linear, metric: loss}
regularizers:
  batch_norm: true
  weight_decay: 0.2
  dropout: 0.2
  label_smoothing: 0.1
  augmentation: {flip: 0.5, rotate: 25, shift: 0.15, zoom: 0.3, crop: 0.15, brightness: 0.3, contrast: 0.3, saturation: 0.5}
