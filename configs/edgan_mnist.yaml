# As in Table 5 of Adlam et al. (2019): the weights of five image GANs depend on the embedding.
task: edgan
data:
  name: mnist
  download: true
n_components: 5
features: [classifier, fourier]
model:
  distance: js
  steps: 1500
