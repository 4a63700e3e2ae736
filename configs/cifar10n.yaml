# CIFAR-10 with the "worst" crowd labels of CIFAR-10N (Wei et al., 2022; CC BY-NC 4.0). Meant for a GPU.
# Get CIFAR-10_human.pt from https://github.com/UCSC-REAL/cifar-10-100n.
task: classify
data:
  name: cifar10
  root: datasets
  download: true
  label_file: datasets/CIFAR-10_human.pt
  label: worse_label
compare: plain
