# A bound on the error against the true labels, computed from noisy labels alone.
task: classify
data:
  name: digits
  test_size: 0.1
corrupt:
  kind: symmetric
  rate: 0.2
holdout: 0.4
certify:
  symmetric_noise: 0.2 # Known here, because we added it. Overstating it makes the certificate false.
