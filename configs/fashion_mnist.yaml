# Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017) as images, with 40% of the training labels spoiled.
task: classify
data:
  name: fashion_mnist
  root: datasets
  download: true
corrupt:
  kind: symmetric
  rate: 0.4
model:
  max_time: 600
