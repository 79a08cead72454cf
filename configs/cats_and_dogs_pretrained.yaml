# A new last layer on a frozen ResNet-18.
#   regcli train configs/cats_and_dogs_pretrained.yaml --seeds 3
data: {source: folder, path: ../data/cats_and_dogs/train, test: ../data/cats_and_dogs/validation, image_size: 224}
model: {name: resnet18.a1_in1k, pretrained: true, freeze: true}
train: {epochs: 2, batch_size: 32, learning_rate: 0.01, metric: loss}
