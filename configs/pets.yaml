# A network with no regularizer, which overfits. See docs/walkthrough.md.
#   regcli train configs/pets.yaml
data: {source: folder, path: ../data/cats_and_dogs/train, test: ../data/cats_and_dogs/validation, image_size: 64}
model: {name: cnn, width: 16, depth: 5}
train: {epochs: 30}
