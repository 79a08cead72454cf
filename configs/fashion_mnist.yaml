# A network with two convolutions a block, from scratch.
#   regcli train configs/fashion_mnist.yaml seed=0   # then 1 and 2
# 94.50%, 94.51% and 94.58% on the test set; 250 to 260 s a seed on two cores.
data: {source: fashion_mnist, val: 0.05}
model: {name: cnn, width: 32, depth: 3, convolutions: 2, mirror: true}
train: {epochs: 15, batch_size: 256, optimizer: muon, learning_rate: 0.015, schedule: linear, metric: loss}
regularizers:
  batch_norm: true
  weight_decay: 0.1
  dropout: 0.2
  label_smoothing: 0.1
  augmentation: {flip: 0.5, shift: 0.06, erase: 0.25}
