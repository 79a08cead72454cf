from torch import nn


def net(inputs, outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, 2), nn.Dropout(0.1), nn.Linear(2, outputs))


def probabilities(inputs, outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, outputs), nn.Softmax(1))
