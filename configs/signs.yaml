# Eight speed-limit signs, learnt from the drawings of draw_signs.py alone. Real photos only score it.
#   regcli train configs/signs.yaml data.test=REAL_PHOTOS
# docs/benchmarks.md has the result, and says which photos.
data: {source: templates, path: signs, image_size: 40, grey: true, normalize: picture}
model: {name: resnet, width: 32, depth: 3}
train: {epochs: 20, batch_size: 128, optimizer: muon, learning_rate: 0.005, schedule: linear}
regularizers:
  domain_randomization: true
  batch_norm: true
  label_smoothing: 0.1
  weight_decay: 0.05
