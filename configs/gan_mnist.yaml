# DGAN on MNIST (LeCun, Cortes and Burges) with this library's defaults, which suit a CPU.
task: gan
data:
  name: mnist
  download: true
model:
  max_time: 600
