# From USPS digits (Hull, 1994) to MNIST's, which are resized to match. MNIST's labels serve only for the scores.
task: adda
source:
  name: usps
  download: true
target:
  name: mnist
  download: true
