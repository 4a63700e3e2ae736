# The Maxent-regularised DGAN: an entropy bonus spreads the samples.
task: gan
data:
  name: ring
model:
  maxent: 0.05
