# DGAN on nine Gaussians in a ring. Needs no download.
task: gan
data:
  name: ring
