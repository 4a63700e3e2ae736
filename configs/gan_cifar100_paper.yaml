# DGAN on CIFAR-100 with the networks and settings of Adlam et al. (2019). Meant for a GPU.
task: gan
data:
  name: cifar100
  download: true
model:
  networks: paper
  penalty: 0 # Batch normalisation in its place.
  batch_size: 32
  rates: [3.0e-5, 1.0e-5]
  steps: 400000 # 256 epochs.
