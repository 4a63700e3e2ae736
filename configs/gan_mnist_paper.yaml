# DGAN on MNIST with the networks and settings of Adlam et al. (2019). Meant for a GPU.
task: gan
data:
  name: mnist
  download: true
model:
  networks: paper
  penalty: 0 # Batch normalisation in its place.
  batch_size: 32
  rates: [3.0e-5, 1.0e-5]
  steps: 375000 # 200 epochs.
