# Table 4 and Figure 7 of Adlam et al. (2019). The GANs are stopped early, to leave room for a mixture.
task: edgan
data:
  name: ring
n_components: 10
features: [fourier, raw]
model:
  distance: js
  penalty: 0.005
  candidates: 1
  batch_size: 64
  steps: 400
