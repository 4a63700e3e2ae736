# The Maxent-regularised DGAN: an entropy bonus widens the modes.
task: gan
data:
  name: ring
model:
  maxent: 0.005
