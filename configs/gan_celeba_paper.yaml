# DGAN on CelebA with the networks and settings of Adlam et al. (2019). Meant for a GPU.
task: gan
data:
  name: celeba
  download: true
model:
  networks: paper-deep
  penalty: 0 # Batch normalisation in its place.
  batch_size: 256
  rates: [2.0e-4, 5.0e-4]
  steps: 60000 # Our choice, as is the image size of 64 x 64.
