# The network of pets.yaml with four regularizers. See docs/walkthrough.md.
#   regcli train configs/pets_cured.yaml
data: {source: folder, path: ../data/cats_and_dogs/train, test: ../data/cats_and_dogs/validation, image_size: 64}
model: {name: cnn, width: 16, depth: 5}
train: {epochs: 60}
regularizers:
  batch_norm: true
  dropout: 0.3
  weight_decay: 0.05
  augmentation: {flip: 0.5, rotate: 15, shift: 0.1, zoom: 0.2, brightness: 0.2, contrast: 0.2}
