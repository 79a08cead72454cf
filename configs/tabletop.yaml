# Find a ball on a 60 cm table, in a simulated look that training never sees. It needs the sim extra.
#   regcli train configs/tabletop.yaml
data: {source: mujoco, image_size: 64, normalize: picture}
model: {name: cnn, width: 24, depth: 5}
train: {epochs: 50, batch_size: 64, optimizer: muon, learning_rate: 0.01, schedule: linear, loss: mae}
regularizers:
  domain_randomization: true
  batch_norm: true
  weight_decay: 0.05
