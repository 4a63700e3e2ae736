task: classify
seed: 0
out: run
data:
  exact_labels: false
  path: wine.csv
  label: target
  ignore: []
  votes: []
  root: datasets
  download: false
  test_size: 0.25
model:
  steps: 40
  device: auto
  radius: auto
  label_cost: auto
  distance: wasserstein
  generator: transport
  multiplier: auto
  rectify: true
  mixup: true
  backbone: auto
holdout: 0.2
certify:
  delta: 0.05
  audited: false
compare: []
