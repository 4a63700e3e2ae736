# Algorithm 1 of Guo et al. (2019), without this library's extensions: a conditional generator, and labels as given.
task: classify
data:
  name: digits
model:
  generator: conditional
  distance: wasserstein
  rectify: false
  mixup: false
compare: plain
